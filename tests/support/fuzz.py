"""Changes one value of a JSON document, for fuzz tests of the files that hold one."""

import copy

from hypothesis import strategies as st


def places_in(document):
    return st.sampled_from(list(_places(document, ())))


def json_values(words, integers=None):
    scalars = st.none() | st.booleans() | st.floats() | st.sampled_from(words)
    scalars |= st.integers() if integers is None else integers
    return st.recursive(scalars, lambda inner: st.lists(inner, max_size=3), max_leaves=4)


def with_value(document, path, value):
    node = changed = copy.deepcopy(document)
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] = value
    return changed


def _places(node, path):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield (*path, key)
            yield from _places(node[key], (*path, key))
