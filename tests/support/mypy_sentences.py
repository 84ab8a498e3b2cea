"""A mypy plugin that refuses a Sentence in an f-string, `str.format` or `str`, all of which take any object."""

from mypy.plugin import Plugin
from mypy.types import Instance, UnionType, get_proper_type


def _is_sentence(kind):
    kind = get_proper_type(kind)
    if isinstance(kind, UnionType):
        return any(map(_is_sentence, kind.items))
    return isinstance(kind, Instance) and kind.type.fullname == "vcctl.sentences.Sentence"


def _refuse(call):
    if any(_is_sentence(kind) for kinds in call.arg_types for kind in kinds):
        call.api.fail("This flattens a Sentence; use + or sentences.render", call.context)
    return call.default_return_type


class Sentences(Plugin):
    def get_method_hook(self, fullname):
        return _refuse if fullname == "builtins.str.format" else None

    def get_function_hook(self, fullname):
        return _refuse if fullname in ("builtins.str", "builtins.format") else None


def plugin(_version):
    return Sentences
