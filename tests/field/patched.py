"""A controller with some constant changed, where the real one would take too long or is not a setting."""


def start_patched_controller(cluster, address, patch):
    program = cluster.work / "patched.py"
    program.write_text(f"{patch}\nfrom xce.cli.main import main\nmain()\n")
    return cluster.start(program.name, "controller", "--listen", address, program="python")
