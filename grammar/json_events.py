"""JSON text as the events of a YAML parser.

libyaml reads most JSON, but not what `json.dump` writes for an emoji, a key of over 1,024
characters or a line separator in a string.
"""

import json
import re
from collections.abc import Iterator

import yaml

_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[{}\[\]]|[^\s{}\[\],:]+')


def is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text, parse_int=str), dict)
    except (ValueError, RecursionError):
        return False


def json_events(text: str) -> Iterator[yaml.Event]:
    """The events of valid JSON. Their marks count columns from the start of the text."""
    yield yaml.StreamStartEvent()
    yield yaml.DocumentStartEvent()
    for token in _TOKEN.finditer(text):
        start, end = (yaml.Mark("", at, 0, at, None, 0) for at in token.span())
        match word := token.group():
            case "{":
                yield yaml.MappingStartEvent(None, None, True, start, end)
            case "[":
                yield yaml.SequenceStartEvent(None, None, True, start, end)
            case "}" | "]":
                yield yaml.CollectionEndEvent(start, end)
            case _:
                value = json.loads(word) if word[0] == '"' else word
                yield yaml.ScalarEvent(None, None, (True, True), value, start, end)
    yield yaml.DocumentEndEvent()
