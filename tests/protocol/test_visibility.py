import pytest

from tabletdb.protocol.errors import InvalidArgument, PermissionDenied
from tabletdb.protocol.limits import MAX_LABELS, MAX_VISIBILITY_BYTES, MAX_VISIBILITY_NESTING
from tabletdb.protocol.visibility import Labels, check_labels, check_visibility

HELD = Labels(["staff", "eu", "audit team", 'say "hi"', "back\\slash", "größe", "a_b-c.d:e/9"])


@pytest.mark.parametrize(
    ("visibility", "satisfied"),
    [
        ("", True),
        ("staff", True),
        ("Staff", False),
        ("staf", False),
        ("staff&eu", True),
        ("staff&eu&us", False),
        ("us|uk|eu", True),
        ("us|uk", False),
        ("staff&(us|eu)", True),
        ("(staff&us)|(uk&eu)", False),
        ("us|(staff&(uk|(eu)))", True),
        ("a_b-c.d:e/9", True),
        ('"staff"', True),
        ('"audit team"&eu', True),
        ('"staff|eu"', False),
        (r'"say \"hi\""', True),
        (r'"back\\slash"', True),
        ('"größe"', True),
    ],
)
def test_an_expression_is_judged_by_the_labels_held(visibility, satisfied):
    assert HELD.satisfy(visibility.encode()) is satisfied
    assert Labels([]).satisfy(visibility.encode()) is (visibility == "")


@pytest.mark.parametrize(
    ("visibility", "place", "cause"),
    [
        ("a&b|c", "character 4", "need parentheses"),
        ("(a|b&c)", "character 5", "need parentheses"),
        ("a&", "its end", "expected a label"),
        ("|a", "character 1", "expected a label"),
        ("a&&b", "character 3", "expected a label"),
        ("!a", "character 1", "expected a label"),
        ("()", "character 2", "expected a label"),
        ("(a", "its end", "')'"),
        ("a)", "character 2", "no '('"),
        ("a b", "character 2", "expected '&' or '|'"),
        ("a(b)", "character 2", "expected '&' or '|'"),
        ('"ö"&ö', "character 5", "quote a label"),
        ('""', "character 2", "cannot be empty"),
        ('"a', "its end", "closing quote"),
        (r'"a\n"', "character 3", "escapes"),
        ('"a\n"', "character 3", "closing quote"),
    ],
)
def test_a_malformed_expression_is_refused_with_its_place(visibility, place, cause):
    with pytest.raises(InvalidArgument, match=f"malformed at {place}: ") as refusal:
        check_visibility(visibility.encode())
    assert cause in str(refusal.value)


def test_bytes_that_are_not_utf8_are_refused_with_their_place():
    with pytest.raises(InvalidArgument, match="not UTF-8, at byte 3"):
        check_visibility(b'"a\xff"')


def test_length_and_nesting_have_limits():
    check_visibility(b"a" * MAX_VISIBILITY_BYTES)
    with pytest.raises(InvalidArgument, match="is 1,025 bytes; the limit is 1,024"):
        check_visibility(b"a" * (MAX_VISIBILITY_BYTES + 1))
    deepest = b"(" * MAX_VISIBILITY_NESTING + b"eu" + b")" * MAX_VISIBILITY_NESTING
    assert HELD.satisfy(deepest)
    with pytest.raises(InvalidArgument, match="character 33: the limit is 32 nested"):
        check_visibility(b"(%s)" % deepest)


def test_a_writer_must_satisfy_what_it_writes_even_with_no_labels():
    check_visibility(b"us|eu", HELD)
    for writer in (HELD, Labels([])):
        with pytest.raises(PermissionDenied, match="'us&eu'"):
            check_visibility(b"us&eu", writer)


@pytest.mark.parametrize("labels", [[""], ["a\tb"], ["a" * (MAX_VISIBILITY_BYTES + 1)], ["a"] * (MAX_LABELS + 1)])
def test_labels_that_no_expression_could_name_or_too_many_are_refused(labels):
    with pytest.raises(InvalidArgument, match="label"):
        check_labels(labels)
