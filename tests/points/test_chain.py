import pytest
from support.examples import point

from inferforge.errors import BadInput
from inferforge.points.dimensions import apply_changes, changes_between, differences, variable_dimension
from inferforge.points.traffic import cells

PD = "topology: {architecture: pd, roles: {prefill: {pp: 2, cp: 8, tp: 8, nodes: 2}, decode: {tp: 8}}%s}\n"


@pytest.mark.parametrize(
    ("layers", "says", "at"),
    [
        ("scenario: {traffic: {input_len: 8, concurrency: 1, images: 2}}", "takes only text", "images"),
        ("topology: {architecture: pd, roles: {prefill: {}}}", 'needs the role "decode"', "roles"),
        ("topology: {roles: {decode: {}}}", 'has no role "decode"', "decode"),
        ("topology: {architecture: epd, roles: {encoder: {}, prefill: {}, decode: {}}}", "encoder", "architecture"),
        ("topology: {roles: {server: {tp: 2, pp: 2}}}", "needs 4 devices", "count"),
        ("topology: {roles: {server: {tp: 2, replicas: 2}}}", "needs 4 devices", "count"),
        ("topology: {roles: {server: {tp: 2, ep: 4}}}", "does not divide tp=2", "ep"),
        ("topology: {roles: {server: {tp: 2, attn_dp: 2, cp: 2}}}", "does not divide tp=2", "cp"),
        ("topology: {roles: {server: {tp: 2, nodes: 4}}}", "do not spread evenly", "nodes"),
        ("topology: {roles: {server: {tp: 2, accelerator: {model: H20, count: 1}}}}", "needs 2 devices", "count"),
        ("topology: {only: server}", "cannot measure only", "only"),
        ("topology: {router: {}}", "no router", "router"),
        ("runtime: {image: 'sglang:latest'}", "tag can move", "image"),
    ],
)
def test_a_point_that_breaks_the_chain_is_refused(layers, says, at):
    with pytest.raises(BadInput, match=says) as raised:
        point(layers)
    assert (raised.value.rule, raised.value.at[-1]) == ("P2", at)
    assert raised.value.hint


def test_gpus_are_tp_times_pp_times_replicas_of_the_roles_that_run():
    assert point(PD % "" + "accelerator: {model: H20}").gpus == 24
    assert point(PD % ", only: prefill" + "accelerator: {model: H20, count: 16}").gpus == 16
    assert point("accelerator: {model: CPU}").gpus == 0


def test_lists_form_a_grid_and_grids_add_up():
    grids = "[{input_len: [1, 2], concurrency: [4, 8]}, {input_len: 9, rate: 0.5}]"
    found = list(cells(point(f"scenario: {{traffic: {grids}}}").scenario))
    assert len(found) == 5
    assert found[1] == "input_len=1,output_len=128,concurrency=8"
    assert found[4] == "input_len=9,output_len=128,rate=0.5"


@pytest.mark.parametrize(
    ("traffic", "says"),
    [
        ("{input_len: 8}", "no load"),
        ("{concurrency: 8}", "no prompts"),
        ("{input_len: [], concurrency: 8}", "empty list"),
        ("{input_len: [8, 8], concurrency: 8}", "appears twice"),
        ("{input_len: 8, concurrency: 64, requests: 8}", "can never reach"),
        (f"{{input_len: {list(range(1, 101))}, concurrency: {list(range(1, 101))}}}", "more than 1000 cells"),
    ],
)
def test_traffic_that_cannot_be_sent_is_refused(traffic, says):
    with pytest.raises(BadInput, match=says):
        point(f"scenario: {{traffic: {traffic}}}")


def test_points_differ_only_in_what_they_mean():
    spelt_out = point("runtime: {args: {--moe_runner_backend: triton, enable-metrics: false}}")
    assert differences(point(), spelt_out) == {}


def test_changes_give_the_other_point_back():
    changes = {"runtime.args.moe-runner-backend": None, "runtime.env.A.B": "1", "topology.roles.server.tp": 1}
    assert changes_between(point(), apply_changes(point(), changes)) == changes


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("chunked_prefill_size", "runtime.args.chunked-prefill-size"),
        ("runtime.arg.page-size", "runtime.args.page-size"),
        ("tp", "topology.roles.server.tp"),
        ("NCCL_ALGO", "runtime.env.NCCL_ALGO"),
        ("scenario.traffic.concurrency", "same traffic"),
    ],
)
def test_a_wrong_dimension_gets_the_right_suggestion(typed, hint):
    with pytest.raises(BadInput) as raised:
        variable_dimension(typed, point())
    assert hint in raised.value.hint
