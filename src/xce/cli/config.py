"""`xce config`."""

import json
import sys
from pathlib import Path

import msgspec

from xce.cli.parsing import Parser
from xce.cli.terminal import print_line, say
from xce.cli.values import read_file
from xce.client.connection import Connection
from xce.home import Home
from xce.model import config_file, limits
from xce.model.config import Config
from xce.model.errors import BadInput


def config(prog: str, argv: list[str]) -> None:
    parser = Parser(prog, "Work with the cluster's configuration.", f"{prog} show > xce.yaml\n{prog} apply xce.yaml")
    parser.hints = dict.fromkeys(("set", "edit"), "Save `xce config show` in a file, edit that, and apply it.")

    def action(name: str, summary: str, example: str) -> Parser:
        command = parser.add_action(name, summary, f"{prog} {name} {example}")
        if example.startswith("xce."):
            command.add_argument("file", metavar="FILE", help="YAML, or a built configuration")
        return command

    action("check", "say whether a file is valid", "xce.yaml")
    build = action("build", "write a file's settings in binary; equal settings give equal bytes", "xce.yaml -o xce.bin")
    build.add_argument("-o", "--output", required=True, metavar="OUT")
    action("apply", "replace the running configuration; a key that is left out takes its default", "xce.yaml")
    action("show", "print the running configuration", "> xce.yaml").add_json()
    action("schema", "print the schema that editors can check a file against", "> xce.schema.json")
    arguments = parser.parse_args(argv)

    match arguments.action:
        case "check":
            load(arguments.file)
            print_line(f"{arguments.file} is valid.")
        case "build":
            _write_built(arguments.file, arguments.output)
        case "apply":
            settings = msgspec.to_builtins(load(arguments.file, replacing=True))
            if warning := Connection(Home.find()).write("ApplyConfig", config=settings)["warning"]:
                say(warning)
            print_line(f"Applied {arguments.file}.")
        case "show":
            running = Connection(Home.find()).call("ShowConfig")
            print(json.dumps(running, indent=2) if arguments.json else config_file.to_yaml(running).rstrip())
        case "schema":
            print(json.dumps(config_file.schema(), indent=2))


def _write_built(source: str, target: str) -> None:
    built = config_file.build(load(source))
    if target == "-":
        sys.stdout.buffer.write(built)
    elif source != "-" and Path(target).exists() and Path(target).samefile(source):
        raise BadInput(f"That would write over {source} itself. Give -o another name, such as xce.bin.")
    else:
        Path(target).write_bytes(built)


def load(path: str, *, replacing: bool = False) -> Config:
    data = read_file(path, limits.CONFIG_BYTES)
    settings = config_file.parse(data, path)
    if not data.strip() and replacing:
        raise BadInput(f"{path} is empty, as a failed `config show` leaves it. To reset every key, write {{}} in it.")
    if not data.strip():
        say(f"{path} is empty, so every key takes its default.")
    return settings
