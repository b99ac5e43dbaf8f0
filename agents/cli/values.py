"""Parses NAME=VALUE options and agent specifications."""

import ast
import inspect
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edgegym.user_code import import_object, is_import_path

_OBJECT_OPTIONS = ("generator", "objective", "policy", "instance", "trace")


def split_list(text: str) -> list[str]:
    """Split text at the commas that are outside brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return parts


def parse_value(name: str, text: str) -> Any:
    """Return a Python literal or else text. An object option takes module:object or a call."""
    path, bracket, arguments = text.partition("(")
    if name in _OBJECT_OPTIONS and is_import_path(path) and not Path(text).exists():
        value = import_object(path)
        if not (bracket or (inspect.isclass(value) and name != "policy")):
            return value
        try:
            call: Any = ast.parse(f"f({arguments or ')'}", mode="eval").body
            keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
            positional = list(map(ast.literal_eval, call.args))
            inspect.signature(value).bind(*positional, **keywords)
        except (SyntaxError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(
                f"{name}={text} must be a call with literal arguments: {error}"
            ) from None
        return value(*positional, **keywords)
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except ValueError, SyntaxError:
        return text


def split_assignments(texts: Sequence[str]) -> dict[str, str]:
    assignments: dict[str, str] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals or name in assignments:
            raise ValueError(f"expected NAME=VALUE, with each name once, got {text!r}")
        assignments[name] = value
    return assignments


def parse_options(texts: Sequence[str]) -> dict[str, Any]:
    return {name: parse_value(name, text) for name, text in split_assignments(texts).items()}


def parse_agent(text: str) -> tuple[str, dict[str, Any]]:
    """Split "dsam,decoding=beam" into the source and its options."""
    source, *options = [text] if Path(text).exists() else split_list(text)
    return source, parse_options(options)


def parse_labeled_agents(texts: Sequence[str]) -> dict[str, Any]:
    """Return agents by label. Repeating "label=source" gives an agent's training seeds."""
    labeled: dict[str, Any] = {}
    for text in texts:
        if (match := re.fullmatch(r"([\w-]+)=(.+)", text)) and not Path(text).exists():
            labeled.setdefault(match[1], []).append(parse_agent(match[2]))
        elif labeled.setdefault(text, agent := parse_agent(text)) is not agent:
            raise ValueError(f"the agent {text} is given twice")
    return {k: v[0] if isinstance(v, list) and len(v) == 1 else v for k, v in labeled.items()}
