"""Every message and spool record goes through its real encoding, so no two processes share an object."""

from msgspec import msgpack

from xce.model.spec import Command
from xce.protocol import daemons, keeper
from xce.worker.keeper.records import Record

encode = msgpack.Encoder().encode

to_controller = msgpack.Decoder(daemons.ToController).decode
to_worker = msgpack.Decoder(daemons.ToWorker).decode
to_scheduler = msgpack.Decoder(daemons.ToScheduler).decode
to_keeper = msgpack.Decoder(keeper.ToKeeper).decode
from_keeper = msgpack.Decoder(keeper.FromKeeper).decode
command = msgpack.Decoder(Command).decode
record = msgpack.Decoder(Record).decode
