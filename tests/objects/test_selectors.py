import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import build
from vcctl.objects.kubernetes import selectors

KEYS, VALUES = ("app", "example.com/in"), ("", "a", "in", "3", "10", "1_0", "9" * 20)
FORMS = ("{k}", "!{k}", "{k}={a}", "{k} == {a}", "{k}!={a}", "{k} in ({a}, a)", "{k} notin (3,{a})", "{k}>4", "{k}<4")
TERM = st.builds(lambda form, k, a: form.format(k=k, a=a), *map(st.sampled_from, (FORMS, KEYS, VALUES)))


def test_the_api_server_selects_the_same_objects(cluster):
    choices = itertools.product((None, *VALUES), repeat=len(KEYS))
    everyone = {
        f"c{n}": {k: v for k, v in zip(KEYS, each, strict=True) if v is not None} for n, each in enumerate(choices)
    }
    cluster.create_all(build.obj("ConfigMap", name, labels=labels) for name, labels in everyone.items())

    @given(st.lists(TERM, max_size=3), st.sampled_from([",", " , "]))
    def agree(terms, comma):
        selector = selectors.parse(text := comma.join(terms))
        chosen = {name for name, labels in everyone.items() if selector.matches(labels)}
        assert chosen == set(cluster.names("ConfigMap", "default", labelSelector=text))

    agree()


@pytest.mark.parametrize("text", ["a=b,", ",a", "a b", "a in b", "a in (b", "=b", "!a=b", "a=b=c", "a=$(id)"])
def test_a_broken_selector_is_refused(text):
    with pytest.raises(ValueError, match="is not a selector"):
        selectors.parse(text)


@given(
    st.lists(st.sampled_from([*KEYS, *VALUES, *"=!<>(), \n\0", "notin", "\u0663", "9" * 5000]), max_size=9).map("".join)
)
def test_any_text_is_refused_or_has_a_term_for_each_comma(text):
    try:
        terms = selectors.parse(text).match_expressions
    except ValueError as error:
        assert "is not a selector" in str(error)
    else:
        assert len(terms) == (re.sub(r"\([^)]*\)", "", text).count(",") + 1 if text.strip() else 0)
        assert all(term.matches({term.key: "3"}) in (True, False) for term in terms)
