def test_the_first_run_starts_a_cluster_and_gives_the_jobs_output_and_status(cluster):
    result = cluster.xce("run", "--", "sh", "-c", "echo out; echo err >&2; exit 3", status=3)
    assert result.stdout == "out\n"
    assert result.stderr.startswith("xce: Started a personal cluster")
    assert result.stderr.endswith("\nerr\n")
    assert not list(cluster.work.iterdir())


def test_ten_first_commands_at_once_make_one_cluster(cluster):
    commands = [cluster.popen("run", "--", "sh", "-c", f"echo I am {n}; exit {n}") for n in range(10)]
    results = [(*command.communicate(), command.returncode) for command in commands]
    assert [(stdout, status) for stdout, _, status in results] == [(f"I am {n}\n", n) for n in range(10)]
    assert sum("Started a personal cluster" in stderr for _, stderr, _ in results) == 1
    assert [daemon["role"] for daemon in cluster.json("status")["daemons"]] == [
        "api",
        "controller",
        "scheduler",
        "worker",
    ]
    assert [job["id"] for job in cluster.json("jobs", "--all")] == list(range(1, 11))
