"""`xce`, with the frames that it sends and receives appended to files in its folder."""

from xce.cli.main import main
from xce.net import link
from xce.protocol.framing import frame


def note(name, body):
    with open(name, "ab") as file:
        file.write(frame(bytes(body)))
    return body


class TappedDecoder(link.FrameDecoder):
    def feed(self, data):
        return [note("received", body) for body in super().feed(data)]


if __name__ == "__main__":
    link.FrameDecoder, link.frame = TappedDecoder, lambda body: frame(note("sent", body))
    main()
