"""TLS, mutual TLS and API keys: the real SDK, and the real server behind a proxy that asks for them."""

import base64
import gzip
import json
import subprocess

import pytest
import trustme
from support.forge import holding, until
from support.hosted import SOLVE
from support.tls_proxy import Proxy

KEY, WRONG = "open-sesame-for-the-team", "open-barley-for-the-team"
ASK = ("stop", "--all", "--temporal")


@pytest.fixture
def guarded(hosted, tmp_path):
    """`guarded(key=…, is_mutual=…)` puts the team's server behind a proxy, and gives the variables that get past it."""
    ca, proxies = trustme.CA(), []
    (folder := tmp_path / "certificates").mkdir()

    def guard(key=None, is_mutual=False, name="127.0.0.1"):
        proxies.append(proxy := Proxy(hosted.server.port, ca.issue_cert(name), key, ca if is_mutual else None))
        hosted.configure(address=proxy.address)
        hosted.proxy, env = proxy, {"TEMPORAL_API_KEY": key} if key else {}
        return env | trust(ca, folder / "ours") | (identity(ca, folder / "ours") if is_mutual else {})

    yield guard
    for proxy in proxies:
        proxy.close()


def trust(ca, stem):
    ca.cert_pem.write_to_path(path := stem.with_suffix(".ca"))
    return {"TEMPORAL_TLS_SERVER_CA_CERT_PATH": str(path)}


def identity(ca, stem):
    issued = ca.issue_cert("client.example")
    issued.cert_chain_pems[0].write_to_path(certificate := stem.with_suffix(".pem"))
    issued.private_key_pem.write_to_path(key := stem.with_suffix(".key"))
    return {"TEMPORAL_TLS_CLIENT_CERT_PATH": str(certificate), "TEMPORAL_TLS_CLIENT_KEY_PATH": str(key)}


def ask(forge, env, code=0):
    plain, forge.env = forge.env, forge.env | env
    said, forge.env = forge(*ASK, code=code), plain
    assert KEY not in said and WRONG not in said and len(said.splitlines()) <= 2, said
    return said


def test_tls_needs_the_right_ca_and_name(hosted, guarded, tmp_path):
    alice, env = hosted.alice, guarded(name="temporal.example")
    named = {"TEMPORAL_TLS_SERVER_NAME": "temporal.example"}
    assert "Nothing was running" in ask(alice, env | named)
    assert "certificate for another name" in ask(alice, env, 1)
    for other in (trust(trustme.CA(), tmp_path / "other"), {"TEMPORAL_TLS": "true"}):
        assert "Give its CA in TEMPORAL_TLS_SERVER_CA_CERT_PATH" in ask(alice, other | named, 1)
    assert "TEMPORAL_TLS=true" in ask(alice, {}, 1)
    assert "lost.pem" in ask(alice, {"TEMPORAL_TLS_SERVER_CA_CERT_PATH": str(tmp_path / "lost.pem")}, 2)
    assert "does not speak TLS" in ask(alice, {"TEMPORAL_ADDRESS": hosted.server.address, "TEMPORAL_API_KEY": KEY}, 1)


def test_mutual_tls_needs_a_certificate_that_the_server_trusts(hosted, guarded, tmp_path):
    alice, env = hosted.alice, guarded(is_mutual=True)
    assert "Nothing was running" in ask(alice, env)
    without = {name: value for name, value in env.items() if "CLIENT" not in name}
    for refused in (without, env | identity(trustme.CA(), tmp_path / "other")):
        assert "TEMPORAL_TLS_CLIENT_CERT_PATH" in ask(alice, refused, 1)
    assert "not PEM" in ask(alice, env | {"TEMPORAL_TLS_CLIENT_KEY_PATH": str(alice.root / "agent.sh")}, 1)
    del env["TEMPORAL_TLS_CLIENT_KEY_PATH"]
    assert "docs/teams.md" in ask(alice, env, 2)


def test_a_key_comes_from_a_variable_or_a_profile_and_no_message_has_it(hosted, guarded, tmp_path):
    alice, env = hosted.alice, guarded(KEY)
    assert "Nothing was running" in ask(alice, env)
    assert "Check TEMPORAL_API_KEY" in ask(alice, env | {"TEMPORAL_API_KEY": WRONG}, 1)
    assert "Nothing was running" in ask(alice, env | {"TEMPORAL_API_KEY": f"{KEY}\n"})
    del env["TEMPORAL_API_KEY"]
    assert "Check TEMPORAL_API_KEY" in ask(alice, env, 1)

    hosted.configure(namespace="another")  # the profile goes before both of these
    profile = f'[profile.default]\naddress = "{hosted.proxy.address}"\nnamespace = "default"\napi_key = "{KEY}"\n'
    (tmp_path / "temporal.toml").write_text(profile)
    assert "Nothing was running" in ask(alice, env)
    (tmp_path / "temporal.toml").write_text(profile.rstrip('"\n'))
    assert "line 4" in ask(alice, env, 2)


def test_a_graph_runs_with_keys_which_reach_no_agent_record_or_history(hosted, guarded, tmp_path):
    alice = hosted.alice
    alice.env |= guarded(KEY, is_mutual=True)
    worker = hosted.worker("w1")
    private = alice.env["TEMPORAL_TLS_CLIENT_KEY_PATH"]
    task_id = hosted.task(f'{{ env; cat "{private}"; }} > "$NOTES/seen"; {SOLVE}')
    said = alice("graph", "run", "--temporal")
    assert "1 verified" in said and KEY not in said
    assert "IFORGE_TASK" in (seen := (hosted.notes / "seen").read_text()) and "PRIVATE KEY" not in seen

    hosted.proxy.key = "another-key-by-now"
    until(lambda: "refuses this machine's key" in worker.log.read_text())
    assert not holding(KEY, tmp_path)
    assert not [path for path in tmp_path.rglob("*.gz") if KEY.encode() in gzip.decompress(path.read_bytes())]
    journal = subprocess.check_output(["git", "-C", hosted.team.remote, "log", "--patch", "main"], text=True)
    assert task_id in journal and KEY not in journal
    names = [each["execution"]["workflowId"] for each in hosted.server.ask("workflow", "list")]
    sent = [
        "".join(texts(hosted.server.ask("workflow", "show", f"--workflow-id={name}", "--no-json-shorthand-payloads")))
        for name in names
        if name.startswith(hosted.queue)
    ]
    assert len(sent) == 2 and all("alice" in each and KEY not in each and "A Task" not in each for each in sent)


def texts(value):
    """All in a history, with its payloads decoded."""
    if isinstance(value, dict) and "metadata" in value and "data" in value:
        yield base64.b64decode(value["data"]).decode()
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from texts(inner)
    else:
        yield json.dumps(value)
