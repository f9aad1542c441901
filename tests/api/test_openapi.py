"""Schemathesis against the OpenAPI document."""

from pathlib import Path

import pytest

from tests.api.conftest import CONFIG
from tests.api.tools import connect
from tests.harness import until

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_the_document_promises_no_reply_that_never_comes(api):
    jobs = api.get("/openapi.json")["paths"]["/api/v1/jobs"]
    assert api.get("/jobs", id=999_999)["items"] == []
    assert "404" not in jobs["get"]["responses"] | jobs["post"]["responses"]
    assert "URL" not in jobs["post"]["responses"]["201"]["description"]  # there is no Location


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_no_request_fails_the_server_and_no_reply_differs_from_the_document(personal):
    personal.configure(CONFIG)
    api = connect(personal)
    api.wait(api.submit("echo hello", mem="50M", time="1m", resources={"vcs": 1}))
    api.wait(api.submit("exit $((XCE_ARRAY_INDEX - 1))", array="1-2"))
    personal.xce("up", "--slots", 0)  # what the fuzzer submits must never run
    until(lambda: [host["slots"] for host in api.all("/hosts")] == [0], "the host to have no slots")
    api.submit(), api.submit(array="1-5", hold=True)
    env = {"SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("fuzz_hooks.py")), "no_proxy": "*"}
    env["FUZZ_HOST"] = api.all("/hosts")[0]["name"]

    fuzzer = personal.popen(
        *("run", f"{api.url}/api/v1/openapi.json", "--header", f"Authorization: Bearer {api.token}"),
        *("--checks", CHECKS, "--phases", "coverage,fuzzing", "--max-examples", 20, "--seed", 1),
        *("--suppress-health-check", "all", "--request-timeout", 80, "--no-color"),
        program="schemathesis",
        env=env,
    )
    said = "".join(fuzzer.communicate())
    assert fuzzer.returncode == 0, said
    assert f"Tested: {sum(map(len, api.get('/openapi.json')['paths'].values()))}\n" in said
    assert len(personal.json("jobs", "--all")) > 9  # some of its submissions were good
