"""Parses NAME=VALUE options and agent specifications."""

import ast
import inspect
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from edgegym.user_code import import_object, is_import_path

# An agent's source, as agents.load takes it, and its options.
type AgentSpecification = tuple[str, dict[str, Any]]

_OBJECT_OPTIONS = ("generator", "objective", "policy", "instance", "trace")
_LOWERCASE_BOOLEANS = {"true": True, "false": False}
_LABELED_AGENT_PATTERN = re.compile(r"(?P<label>[\w-]+)=(?P<agent>.+)")


def split_list(text: str) -> list[str]:
    """Split text at the commas that are outside brackets."""
    parts = [""]
    depth = 0
    for character in text:
        if character in "([{":
            depth += 1
        elif character in ")]}":
            depth -= 1
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return parts


def parse_value(name: str, text: str) -> object:
    """Return a Python literal or else text. An object option takes module:object or a call."""
    import_path, parenthesis, _ = text.partition("(")
    if name in _OBJECT_OPTIONS and is_import_path(import_path) and not Path(text).exists():
        value = import_object(import_path)
        # A policy stays a class, because the trainer constructs it.
        needs_instance = inspect.isclass(value) and name != "policy"
        if parenthesis or needs_instance:
            argument_list = text.removeprefix(import_path) or "()"
            return _call_with_literals(value, argument_list, option=f"{name}={text}")
        return value
    if text in _LOWERCASE_BOOLEANS:
        return _LOWERCASE_BOOLEANS[text]
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError:
        return text


def _call_with_literals(function: Callable[..., object], argument_list: str, option: str) -> object:
    """Call function with an argument_list such as "(1, scale=2)". option is for the error."""
    try:
        call = ast.parse(f"function{argument_list}", mode="eval").body
        if not isinstance(call, ast.Call):
            raise SyntaxError("there is text after the closing parenthesis")
        positional = [ast.literal_eval(argument) for argument in call.args]
        keywords = {}
        for keyword in call.keywords:
            if keyword.arg is None:
                raise SyntaxError("** is not supported")
            keywords[keyword.arg] = ast.literal_eval(keyword.value)
        inspect.signature(function).bind(*positional, **keywords)
    except (SyntaxError, TypeError, ValueError) as error:
        raise ValueError(f"{option} must be a call with literal arguments: {error}") from None
    return function(*positional, **keywords)


def split_assignments(texts: Sequence[str]) -> dict[str, str]:
    assignments: dict[str, str] = {}
    for text in texts:
        name, equals_sign, value = text.partition("=")
        if not equals_sign or name in assignments:
            raise ValueError(f"expected NAME=VALUE, with each name once, got {text!r}")
        assignments[name] = value
    return assignments


def parse_options(texts: Sequence[str]) -> dict[str, Any]:
    return {name: parse_value(name, text) for name, text in split_assignments(texts).items()}


def parse_agent(text: str) -> AgentSpecification:
    """Split "dsam,decoding=beam" into the source and its options."""
    if Path(text).exists():
        return text, {}
    source, *assignments = split_list(text)
    return source, parse_options(assignments)


def parse_labeled_agents(
    texts: Sequence[str],
) -> dict[str, AgentSpecification | list[AgentSpecification]]:
    """Return agents by label. Repeating "label=source" gives a list, of training seeds."""
    agents_by_label: dict[str, list[AgentSpecification]] = {}
    unlabeled_texts = set()
    for text in texts:
        match = None if Path(text).exists() else _LABELED_AGENT_PATTERN.fullmatch(text)
        label = match["label"] if match else text
        if not match:
            unlabeled_texts.add(text)
        if label in agents_by_label and label in unlabeled_texts:
            raise ValueError(f"the agent {label} is given twice")
        agent = parse_agent(match["agent"] if match else text)
        agents_by_label.setdefault(label, []).append(agent)
    return {
        label: agents[0] if len(agents) == 1 else agents
        for label, agents in agents_by_label.items()
    }
