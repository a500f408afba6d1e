"""A saved view that was damaged is refused as it is read, or else can be used."""

import json
from pathlib import Path

from acpgen.client import View
from acpgen.rpc import DecodeError

SAVED = Path(__file__).parent / "formats/view-1.json"


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def test_a_member_of_the_wrong_type_gives_no_other_error():
    saved = json.loads(SAVED.read_bytes())
    for holder, key in list(places(saved)):
        right = holder[key]
        for holder[key] in (5, [[]]):
            try:
                view = View.from_json(json.dumps(saved))
            except DecodeError:
                continue
            assert View.from_json(view.to_json()).to_dict()["format"] == 1
        holder[key] = right
