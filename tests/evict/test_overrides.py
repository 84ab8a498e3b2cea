"""Every command that evicts hands on each of its flags as that flag, and offers no flag that it lacks."""

import pytest

from vcctl.analysis.eviction.protection import FLAGS
from vcctl.cli import app, evicting


class Made(Exception):
    """Ends the command, and carries its rules."""


@pytest.mark.parametrize(
    "path", ["evict pod", "evict job", "evict podgroup", "evict node", "evict pressure", "preempt", "defrag"]
)
def test_a_flag_lifts_its_own_objections_and_no_other(monkeypatch, path):
    def stop(*flags, real=evicting.Overrides, **more):
        raise Made(real(*flags, **more).rules())

    monkeypatch.setattr(evicting, "Overrides", stop)
    command = app.load(path)
    own = {flag for param in command.params for flag in param.opts} & {*FLAGS.values()}
    assert len(own) >= (5 if path == "defrag" else 7)
    for flag in own:
        with pytest.raises(Made) as made:
            command.main(["name", "--demo", "--dry-run", flag], standalone_mode=False)
        rules = made.value.args[0]
        assert rules.lifted == {code for code in FLAGS if FLAGS[code] == flag}
        assert rules.offered == {code for code in FLAGS if FLAGS[code] in own}
