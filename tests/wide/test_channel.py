from hypothesis import given, settings
from hypothesis import strategies as st

from xce.protocol.framing import FrameDecoder
from xce.protocol.tasks import Channel, Input, decode

STEPS = st.tuples(st.sampled_from(("send", "carry", "carry", "cut")), st.integers(0, 1), st.integers(1, 40))


@settings(deadline=None)
@given(st.lists(STEPS, min_size=20))
def test_each_message_arrives_once_and_in_order_wherever_connections_break(steps):
    ends, sent, heard = (Channel(), Channel()), ([], []), ([], [])

    def connect():
        for end in ends:
            end.connected()
        return FrameDecoder(), FrameDecoder()

    def carry(side, size):
        data, ends[side].unsent = ends[side].unsent[:size], ends[side].unsent[size:]
        heard[side].extend(ends[1 - side].receive(map(decode, wires[side].feed(data))))

    wires = connect()
    for number, (step, side, size) in enumerate(steps):
        if step == "send":
            sent[side].append(Input(b"%d" % number))
            ends[side].send(sent[side][-1])
        elif step == "carry":
            carry(side, size)
        else:
            wires = connect()
    while any(end.unsent for end in ends):
        for side in (0, 1):
            carry(side, 1 << 20)
    assert heard == sent
    assert [end.backlog for end in ends] == [0, 0]
