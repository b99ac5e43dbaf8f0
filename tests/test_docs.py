"""The docs' code runs, their commands parse, and the API reference is complete."""

import dataclasses
import inspect
import pkgutil
import re
import shlex
import sys
from annotationlib import Format
from types import ModuleType

import pytest

import agents
import eua_gym
import station_gym
from agents.cli import train
from agents.cli.parser import build_parser
from agents.registry import TRAINABLE_AGENTS
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
API_PATTERN = r"\.\. auto\w+:: (\S+)(\n   :members:(.*))?"


def parse_command(command):
    args = build_parser().parse_args(shlex.split(command, comments=True))
    if command.startswith("train"):
        train.parse_config(args)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run_and_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, module = page.read_text(), ModuleType("my_module")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for name, content in re.findall(r"`(\w+\.csv)`:\n\n```text\n(.*?)```", text, re.S):
        (tmp_path / name).write_text(content)
    for snippet in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(snippet, vars(module))
    for command in re.findall(r"^edgegym ((?!\d).*)", text.replace("\\\n", " "), re.M):
        parse_command(command)
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists()


def test_an_unknown_training_flag_fails_the_docs_test():
    with pytest.raises(SystemExit):
        parse_command("train dsam --no-such-flag 1")


def iterate_documented_callables():
    for name, has_members, members in re.findall(API_PATTERN, (ROOT / "docs/api.md").read_text()):
        value = pkgutil.resolve_name(name)
        if name.endswith(("Field", "Training", "InfeasibleAllocation", "SlotInstance")):
            continue  # Their members are documented in place.
        yield value
        for member in re.findall(r"\w+", members) or (vars(value) if has_members else ()):
            if member[0] != "_" and inspect.isroutine(method := getattr(value, member)):
                yield method


def test_the_api_reference_lists_every_exported_name():
    text = (ROOT / "docs/api.md").read_text()
    names = [*agents.__all__, *eua_gym.__all__, *station_gym.__all__]
    assert [name for name in names if not re.search(rf"\.{name}\b", text)] == []


@pytest.mark.parametrize("module", TRAINABLE_AGENTS.values())
def test_every_training_field_has_a_description(module):
    config_type = type(next(iter(pkgutil.resolve_name(module).PRESETS.values())))
    classes = filter(dataclasses.is_dataclass, config_type.__mro__)
    source = "".join(map(inspect.getsource, classes))
    described = re.findall(r'^    (\w+): .*\n    """', source, re.M)
    assert {field.name for field in dataclasses.fields(config_type)} <= set(described)


def test_the_api_reference_documents_every_argument():
    missing = [
        f"{value.__qualname__}: {parameter}"
        for value in iterate_documented_callables()
        if callable(value) and not getattr(value, "_is_protocol", False)
        for parameter in inspect.signature(value, annotation_format=Format.STRING).parameters
        if parameter != "self" and not re.search(rf"\b{parameter}:", inspect.getdoc(value) or "")
    ]
    assert not missing, "\n".join(missing)
