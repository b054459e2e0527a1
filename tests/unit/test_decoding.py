"""One object with odd text must not stop a list or a watch."""

import pytest

from gpuspawner.kube.api import Page
from gpuspawner.model.cluster.decoding import decode


@pytest.mark.parametrize("odd", [rb"\ud800", rb"\udc00", rb"\ud800\u0041", b"\xed\xa0\x80", b"\xff"])
def test_text_that_is_not_unicode_spoils_only_itself(odd):
    item = b'{"note": "a%sz", "name": "\\ud83d\\ude00 \xc3\xa9", "size": %d}' % (odd, 10**40)
    page = decode(b'{"metadata": {"continue": "next"}, "items": [{}, %s, {}]}' % item, Page)
    before, listed, after = page
    assert (page.metadata, before, after) == ({"continue": "next"}, {}, {})
    for one in (listed, decode(item)):
        note = one.pop("note").encode()
        assert (note[:1], note[-1:], one) == (b"a", b"z", {"name": "😀 é", "size": 10**40})


def test_an_object_that_is_nested_thousands_deep_loses_only_its_depths():
    item = b'{"name": "a [\\" {", "deep": %s, "after": [1]}' % (b'[{"]":' * 4000 + b"0" + b"}]" * 4000)
    listed, after = decode(b'{"metadata": {}, "items": [%s, {}]}' % item, Page)
    for one in (listed, decode(item)):
        assert (one["name"], one["after"], after) == ('a [" {', [1], {})


@pytest.mark.parametrize("items", [b"", b', "items": null', b', "items": []'])
def test_an_empty_list_has_no_objects(items):
    assert list(decode(b'{"metadata": {}%s}' % items, Page)) == []


def test_an_answer_that_is_cut_short_is_an_error():
    with pytest.raises(ValueError, match="Expecting"):
        decode(b'{"metadata": {}, "items": [{}', Page)
