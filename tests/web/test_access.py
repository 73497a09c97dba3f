"""Who gets in."""

import http.client
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pytest
from support.drafting import draft
from support.forge import holding, until

from inferforge.ops import decisions
from inferforge.records.files import locked
from inferforge.web import server


def ask(link, path, method="GET", body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(link).netloc)
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    return response.status, response.headers, response.read().decode()


def test_everything_needs_the_token_the_right_host_and_the_right_origin(desk, serve):
    task = desk.new(draft("secret-title"))["secret-title"]
    link = serve()
    _, host, root, token, _ = urlsplit(link)
    status, headers, text = ask(link, f"{root}?{token}")
    cookie = {"Cookie": headers["Set-Cookie"].partition(";")[0]}
    assert status == 200 and "secret-title" in text and token[6:] not in text + str(headers)
    assert f"Path={root[:-1]}" in headers["Set-Cookie"] and "HttpOnly" in headers["Set-Cookie"]
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]

    paths = [path[1:].replace("{id}", task).partition("{")[0] for path in server.PAGES] + ["static/base.css"]
    for path in ("/", *(root + each for each in paths)):
        for query, wrong in (("", {}), ("?token=", {}), ("?token=%C3%A9", {}), ("", {"Cookie": f"iforge={token[6:]}"})):
            status, headers, text = ask(link, path + query, **wrong)
            assert status == 401 and root[1:-1] not in text + str(headers) and "Set-Cookie" not in headers
        for wrong in ("forge.example", "127.0.0.1.forge.example", f"forge.example@{host}", ""):
            assert ask(link, f"{path}?{token}", Host=wrong)[0] == 403
        assert ask(link, path, Origin="http://127.0.0.1:1", **cookie)[0] == 403
    assert ask(link, root, Host="localhost:9999", **cookie)[0] == 200  # as through ssh -L

    seen = f"seen={decisions.question(desk.person, desk.store.load(task))}"

    def abandon(body=seen, **headers):
        return ask(link, f"{root}act/abandon/{task}", "POST", body, **headers)[0]

    ours = {"Origin": f"http://{host}"}
    assert [abandon(**ours), abandon(**cookie), abandon(Origin="null", **cookie)] == [401, 403, 403]
    assert [abandon(Origin=each, **cookie) for each in ("http://127.0.0.1:1", f"https://{host}", "http://[")] == [
        403
    ] * 3
    assert [abandon("", **ours, **cookie), abandon("text=" + "x" * 70_000, **ours, **cookie)] == [409, 413]
    assert ask(link, f"{root}act/abandon/{task}", **cookie)[0] == 404 and desk.store.load(task).state == "open"
    assert abandon(**ours, **cookie) == 200 and desk.store.load(task).state == "abandoned"

    [process] = desk.forge.processes(".* ui")
    assert {each.laddr.ip for each in process.net_connections() if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert token[6:] not in str([process.cmdline(), process.environ()])
    assert not holding(token[6:], desk.forge.root.parent)


@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])
def test_an_agent_cannot_start_it_and_a_token_that_it_finds_is_of_no_use(coding, serve, sandbox):
    coding.agent(
        'iforge ui 2> $NOTES/started; curl -s --noproxy "*" "$(cat $NOTES/nohup.out)" > $NOTES/got;'
        "end --question Well?",
        forge={"sandbox": sandbox},
    )
    (coding.notes / "nohup.out").write_text(link := serve())
    coding("run", task := coding.code_task(), code=5)
    assert "not an agent's to run" in (coding.notes / "started").read_text()
    assert "comes from a Task's process" in (coding.notes / "got").read_text()
    assert ask(link, link[link.index("/", 7) :])[0] == 200
    assert coding.json("guard", "explain", "--task", task, "iforge ui", code=1)["decision"] == "deny"


def test_a_decision_under_way_is_finished_and_answered_when_the_terminal_closes(desk):
    task = desk.store.load(desk.new(draft("a"))["a"])
    with desk.forge.start("ui", "--port", 0) as process, ThreadPoolExecutor() as pool:
        _, host, root, token, _ = urlsplit(link := process.stdout.readline().split()[1])
        path, seen = f"{root}act/abandon/{task.id}?{token}", f"seen={decisions.question(desk.person, task)}"
        with locked(desk.store.lock("wiki")):  # its last step is to commit the Journal
            answer = pool.submit(ask, link, path, "POST", seen, Origin=f"http://{host}")
            until(lambda: desk.store.load(task.id).state == "abandoned")
            process.send_signal(signal.SIGHUP)
            until(
                lambda: all(each.status != psutil.CONN_LISTEN for each in psutil.Process(process.pid).net_connections())
            )
        assert (answer.result()[0], process.communicate()[1], process.returncode) == (200, "", 0)


def test_headers_that_never_end_are_cut_off(desk, serve):
    with socket.create_connection(("127.0.0.1", urlsplit(serve()).port)) as client, pytest.raises(ConnectionError):
        client.sendall(b"GET / HTTP/1.1\r\n" + b"A: %b\r\n" % (b"b" * 1000) * 64_000)


def test_it_says_why_it_cannot_start(forge):
    assert "iforge init" in forge("ui", code=2)
    forge.prepare("init")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in forge("ui", "--port", taken.getsockname()[1], code=2)
