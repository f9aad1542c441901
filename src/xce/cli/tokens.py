"""`xce token`."""

from xce.cli.parsing import Parser, checked
from xce.cli.terminal import print_json_list, print_line, print_table
from xce.cli.values import parse_text
from xce.client import tokens
from xce.client.connection import Connection
from xce.home import Home
from xce.model.errors import BadInput
from xce.model.tokens import ID_LENGTH
from xce.model.units import parse_duration


def token(prog: str, argv: list[str]) -> None:
    parser = Parser(prog, "Manage tokens for the HTTP API. A token has the rights of its user.", f"{prog} create")

    def action(name: str, summary: str, example: str) -> Parser:
        return parser.add_action(name, summary, f"{prog} {name} {example}")

    create = action("create", "print a new token, which is never shown again", "--name ci --expires 90d")
    create.add_argument("--name", type=checked(parse_text), default="", help="shown by `xce token list`")
    create.add_argument("--expires", type=checked(_lifetime), default="30d", metavar="DURATION", help="(30d)")
    action("list", "list your tokens and dashboard sessions; an operator sees everybody's", "--json").add_json()
    action("revoke", "make tokens void at once", "3fa9c2d41b07").add_argument(
        "tokens", nargs="+", type=checked(parse_text), metavar="ID", help="from `xce token list`, or the token itself"
    )
    arguments = parser.parse_args(argv)

    connection = Connection(Home.find())
    if arguments.action == "create":
        print(tokens.create(connection, arguments.name, arguments.expires))
    elif arguments.action == "revoke":
        for given in arguments.tokens:
            name = tokens.digest(given)[:ID_LENGTH] if given.startswith(tokens.PREFIX) else given
            connection.write("RevokeToken", id=name)
            print_line(f"Token {name} is void.")
    elif arguments.json:
        print_json_list(connection.call("Tokens"))
    else:
        rows = [
            (row["id"], row["user"], row["expires_at"][:16] + "Z", row["name"]) for row in connection.call("Tokens")
        ]
        print_table(("ID", "USER", "EXPIRES", "NAME"), rows)


def _lifetime(text: str) -> int:
    if not (milliseconds := parse_duration(text)):
        raise BadInput("must be more than 0: every token expires.")
    return milliseconds
