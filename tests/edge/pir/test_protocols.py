import random
import struct
from collections import Counter

import pytest
from digi.xbee.models.address import XBee16BitAddress, XBee64BitAddress
from digi.xbee.models.mode import OperatingMode
from digi.xbee.packets.common import ReceivePacket
from digi.xbee.packets.factory import build_frame
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.pir.link import decoder_for
from edge.pir.protocols import xbee, znp
from edge.pir.protocols.lines import encode_line
from edge.pir.protocols.packets import BATCH_SAMPLES, decode_batch, encode_batch
from edge.pir.protocols.znp import Command
from edge.pir.simulator.radio import ZnpStick, encode

WIRES = ["ascii", "xbee", "xbee-escaped", "znp"]
seeded = settings(derandomize=True, deadline=None, max_examples=60)
# The bytes that mean something to a parser are far likelier than in plain noise.
noise = st.lists(
    st.sampled_from([b"\x7e", b"\x7d", b"\xfe", b"\0", b"\x11", b"$", b"\n"])
    | st.binary(max_size=9)
).map(b"".join)
counts = st.sampled_from([0x7E, 0x7D, 0x11, 0x13, 0xFE, 0x5E7D, 0x7E00]) | st.integers(0, 4095)
batches = st.lists(st.tuples(counts, counts), min_size=1, max_size=BATCH_SAMPLES)


def decoder(wire):
    return decoder_for(wire.partition("-")[0], Counter())


def decode(wire, data, chunk=4096):
    reader = decoder(wire)
    return [p for at in range(0, len(data), chunk) for p in reader.feed(data[at : at + chunk])]


def samples_of(packets):
    return [sample for packet in packets for sample in packet.samples]


@pytest.mark.parametrize("chunk", [1, 100])
@pytest.mark.parametrize(
    ("frame", "address", "samples"),
    [
        ("7E0014920013A20040522BAA7D840101001C0200140225F5", "0013A20040522BAA", [(549,)]),
        # mode 1, with a start byte inside
        ("7E0014920013A200415B7ED6FFFEC20100000C03FF03FFF8", "0013A200415B7ED6", [(1023, 1023)]),
        # mode 2
        ("7E001292007D33A20040A0967D5E0F2541010000010280CB", "0013A20040A0967E", [(640,)]),
        # IO inside an explicit frame
        (
            "7E001A910013A20040F635D0FFFEE8E80092C105C101000C02000C017C00",
            "0013A20040F635D0",
            [(380,)],
        ),
        # two sample sets
        ("7E0014837D8423010214880080008F03ED0008024C000C58", "7D84", [(143, 1005), (588, 12)]),
    ],
)
def test_published_xbee_io_frames(frame, address, samples, chunk):
    (packet,) = decode("xbee", bytes.fromhex(frame), chunk)
    assert (packet.address, packet.samples) == (address, samples)


@pytest.mark.parametrize(
    ("wire", "frame", "ending"),
    [
        ("xbee", "7E0012900013A20040522BAA7D84015278446174610D", b"RxData"),
        ("xbee", "7E0018910013A20040522BAA7D84E0E02211C1050252784461746152", b"RxData"),
        ("xbee", "7E00028A066F", b"\x8a\x06"),
        ("znp", "FE1C4481000000043E02026E011800988392000008188E0A000021D6786FEE1B9C", b"\xee\x1b"),
        ("znp", "FE034480000124E2", b"\x01\x24"),
    ],
)
def test_published_frames_of_other_devices_are_framed_and_hold_no_samples(wire, frame, ending):
    (contents,) = decoder(wire).frames(bytes.fromhex(frame))
    assert contents.endswith(ending)
    assert decode(wire, bytes.fromhex(frame)) == []


@seeded
@given(st.binary(min_size=8, max_size=8), batches, st.booleans())
def test_frames_that_digi_writes_are_read(address, samples, escaped):
    sender = XBee64BitAddress(bytearray(address)), XBee16BitAddress.UNKNOWN_ADDRESS
    frame = ReceivePacket(*sender, 1, bytearray(encode_batch(samples, 7))).output(escaped)
    packet, _ = decode("xbee", bytes(frame) * 2 + b"\x7e", chunk=5)
    assert (packet.address, packet.counter, packet.samples) == (address.hex().upper(), 7, samples)


@seeded
@given(st.sampled_from([0x92, 0x82, 0x83]), st.integers(1, 15), st.booleans(), st.randoms())
def test_io_samples_agree_with_digi(kind, pins, digital, rng):
    values = [rng.randrange(1024) for _ in range(pins.bit_count())]
    if kind == 0x92:
        header = rng.randbytes(11) + struct.pack(">BHB", 1, 0x10 * digital, pins)
    else:
        header = rng.randbytes(10 if kind == 0x82 else 4)
        header += struct.pack(">BH", 1, pins << 9 | 0x10 * digital)
    body = b"\x00\x10" * digital + struct.pack(f">{len(values)}H", *values)
    frame = xbee.encode_frame(bytes([kind]) + header + body)
    theirs = build_frame(bytearray(frame), OperatingMode.API_MODE).io_sample.analog_values
    assert samples_of(decode("xbee", frame + b"\x7e")) == [tuple(theirs.values())[:2]]


def test_supply_voltage_is_no_sensor():
    frame = xbee.encode_frame(b"\x92" + bytes(11) + struct.pack(">BHB2H", 1, 0, 0x81, 512, 2800))
    assert samples_of(decode("xbee", frame)) == [(512,)]


def test_escaped_length_and_checksum_bytes():
    for special in (0x7E, 0x7D, 0x11, 0x13):
        data = bytes(special - 1) + bytes([0xFF - special])
        frame = xbee.encode_frame(data, escaped=True)
        assert frame[2] == frame[-2] == 0x7D
        assert decoder("xbee").frames(frame) == [data]


@pytest.mark.parametrize("wire", WIRES)
def test_a_stray_byte_between_frames_costs_nothing(wire):
    frame = encode(wire, [(1, 2)], 0, "00A1")
    assert samples_of(decode(wire, (frame + b"\x05") * 3)) == [(1, 2)] * 3


@pytest.mark.parametrize("wire", WIRES)
@seeded
@given(garbage=noise, samples=batches, cut=st.integers(0, 40), chunk=st.integers(1, 90))
def test_parsers_resynchronise_after_any_garbage(wire, garbage, samples, cut, chunk):
    frame = encode(wire, samples, 0, "00A1")
    repeats = 320 // len(frame) + 3  # more than a false start byte can hold back
    data = garbage + frame[:cut] + frame * repeats
    found = samples_of(decode(wire, data, chunk))
    assert found[-2 * len(samples) :] == samples * 2 or data.endswith(b"\x7d")


@pytest.mark.parametrize("wire", ["xbee", "znp"])
@seeded
@given(body=st.binary(max_size=40) | st.binary(max_size=24).map(lambda b: bytes(11) + b))
def test_any_contents_under_a_good_checksum_are_survived(wire, body):
    if wire == "xbee":
        frames = [
            xbee.encode_frame(bytes([k]) + body) for k in [*range(0x80, 0x84), 0x90, 0x91, 0x92]
        ]
    else:
        frames = [znp.encode_frame(command, body) for command in Command]
    found = samples_of(decode(wire, b"".join(frames) + encode(wire, [(1, 2)], 0)))
    assert found[-1] == (1, 2)
    assert all(len(sample) in (1, 2) for sample in found)


@seeded
@given(st.sampled_from([b"", b"\1", b"\2"]), st.binary(max_size=20))
def test_any_batch_is_dropped_or_read_whole(sensors, rest):
    payload = b"\xe1" + sensors + rest
    packet = decode_batch(payload)
    assert packet is None or payload == encode_batch(
        packet.samples, packet.counter, packet.boot, packet.rate_hz
    )


@pytest.mark.parametrize("wire", ["ascii", "xbee", "znp"])
def test_memory_is_bounded_whatever_arrives(wire):
    rng, reader = random.Random(0), decoder(wire)
    for data in (b"7" * 50_000, b"\x7e\x01" * 2000, b"\xfe\xfa" * 500, rng.randbytes(50_000)):
        reader.feed(data)
        assert len(reader._rest) < 700


@pytest.mark.parametrize(
    ("text", "samples"),
    [
        (b"512,498\r\n3,4\r5,6\n", [(512, 498), (3, 4), (5, 6)]),
        (b" 512, 498 \n512;498\n512\t498\n512 498\n", [(512, 498)] * 4),
        (b"512\n", [(512,)]),
        (b"ready\n1,2,3\n5\xff2,498\n-1,2\n1,2\n9,", [(1, 2)]),
        (b"$BATH,17,512,498*00\n", []),  # a wrong checksum
    ],
)
def test_ascii_lines(text, samples):
    assert samples_of(decode("ascii", text, chunk=3)) == samples


def test_the_documented_examples():
    assert encode_line((512, 498), "BATH", 17) == b"$BATH,17,512,498*36\n"
    payload = bytes.fromhex("E1 02 64 07 2C 01 00 02 F2 01 01 02 F0 01")
    assert payload == encode_batch([(512, 498), (513, 496)], counter=300, boot=7)
    assert len(encode_batch([(1, 2)] * BATCH_SAMPLES, 0)) == 66
    assert decode_batch(payload[:-1]) is None


def test_text_from_transparent_nodes_is_joined_for_each_sender():
    pieces = [(1, b"51"), (2, b"7,8\n"), (1, b"2,498\n")]
    data = b"".join(xbee.encode_frame(bytes([0x81, 0, node, 0, 0]) + text) for node, text in pieces)
    found = [(packet.address, packet.samples) for packet in decode("xbee", data)]
    assert found == [("0002", [(7, 8)]), ("0001", [(512, 498)])]


def converse(host, stick, now=0):
    """Returns what the host sent, by command."""
    sent = b""
    while request := host.requests(now):
        sent += request
        host.feed(stick.answer(request))
    return [(Command(int.from_bytes(f[:2], "big")), f[2:]) for f in decoder("znp").frames(sent)]


@pytest.mark.parametrize(
    ("has_bdb", "start"), [(True, Command.START_COMMISSIONING), (False, Command.START_NETWORK)]
)
def test_znp_start_up_is_repeated_after_a_reset_without_reopening_the_network(has_bdb, start):
    host, stick = znp.ZnpDecoder(Counter(), permit_join_s=60), ZnpStick(has_bdb)
    sent = dict(converse(host, stick))
    assert list(sent) == [Command.PING, Command.RESET, start, Command.REGISTER, Command.PERMIT_JOIN]
    assert (host.problem, sent[Command.PERMIT_JOIN][3]) == (None, 60)
    host.feed(znp.encode_frame(Command.RESET_DONE, bytes(6)))
    sent = dict(converse(host, stick))
    assert list(sent) == [start, Command.REGISTER, Command.PERMIT_JOIN]
    assert (host.counts["coordinator_resets"], sent[Command.PERMIT_JOIN][3]) == (1, 0)


def test_a_silent_znp_stick_is_named_and_tried_again():
    host = decoder("znp")
    assert host.requests(0).startswith(b"\xef")
    assert host.requests(1) == b""
    assert "ping" in host.problem
    converse(host, ZnpStick(), now=3)
    assert host.problem is None


def test_znp_nodes_are_known_by_their_long_address_through_a_rejoin():
    host, long = decoder("znp"), 0x00124B0001020304
    converse(host, ZnpStick())
    host.feed(encode("znp", [(1, 2)], 0, "1234"))
    assert host.requests(1) == znp.encode_frame(Command.ASK_ADDRESS, b"\x34\x12\0\0")
    host.feed(znp.encode_frame(Command.ADDRESS_FOUND, struct.pack("<BQHBB", 0, long, 0x1234, 0, 0)))
    (before,) = host.feed(encode("znp", [(1, 2)], 1, "1234"))
    host.feed(znp.encode_frame(Command.NODE_ANNOUNCED, struct.pack("<HHQB", 9, 0x5678, long, 0)))
    (after,) = host.feed(encode("znp", [(1, 2)], 2, "5678"))
    assert before.address == after.address == "00124B0001020304"
