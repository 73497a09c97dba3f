"""What checks make of odd figures, with no server."""

import msgspec

from inferforge.verify.checks import command, replies
from inferforge.verify.sample import Said


def test_a_baseline_that_reports_no_usage_is_no_yardstick_for_the_candidates_count():
    def said(counted):
        return [Said(f"{number} is the reply", counted, 8) for number in range(replies.ENOUGH)]

    assert replies.discrepancy(said(0), said(16), alike=True) is None
    assert "counts tokens that it does not send" in replies.discrepancy(said(8), said(16), alike=True)


def test_a_commands_metric_can_be_stored_whatever_its_name():
    assert msgspec.json.encode(command._metrics(r'{"a": {"b\udcff": 1}}')) == b'{"a.b?":1.0}'
