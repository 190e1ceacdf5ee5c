"""A paho client that is logged in to the broker, or an error that says why it is not.

Callers drive it with `exchange`. paho's own thread is not used: it dies of any exception in a
callback while still claiming to be connected, and it resends from a queue of its own.
"""

import select
import socket
import ssl
import time
from typing import Any

from paho.mqtt.client import MQTT_LOG_ERR, Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from edge.delivery.settings import MqttSettings
from edge.errors import EdgewatchError

CONNECT_TIMEOUT_S = 5.0
MAX_PACKET_BYTES = 1 << 20
_USUAL_ANSWER_S = 0.5
_V5, _V311 = MQTTProtocolVersion.MQTTv5, MQTTProtocolVersion.MQTTv311
_UNSUPPORTED = "Unsupported protocol version"


class BrokerError(EdgewatchError):
    """The broker cannot be reached, or will not have us."""


class Connection(Client):
    receive_maximum = 65_535  # how many unacknowledged messages the broker allows
    answer: Any = None  # the reason code of its CONNACK
    socket_error = ""

    @property
    def version(self) -> str:
        return "5" if self.protocol == _V5 else "3.1.1"

    def exchange(self, timeout: float, wake: socket.socket | None = None) -> bool:
        """Write, wait for the broker or `wake`, and read. Returns whether the socket is open."""
        self.loop_write()
        stream = self.socket()
        if stream is None:
            return False
        poll = select.poll()
        poll.register(stream, select.POLLIN | (select.POLLOUT if self.want_write() else 0))
        if wake:
            poll.register(wake, select.POLLIN)
        decrypted = isinstance(stream, ssl.SSLSocket) and stream.pending()
        poll.poll(0 if decrypted else 1000 * timeout)
        self.loop_read()
        if self.answer is not None:  # or a slow login would end like a refused one
            self.loop_misc()
        return self.socket() is not None

    def close(self) -> None:
        """Close without a goodbye, so that the broker publishes the will."""
        if stream := self.socket():
            stream.close()
        self.on_message = self.on_publish = self.on_subscribe = None


def connect(settings: MqttSettings, client_id: str = "", will: str | None = None) -> Connection:
    """Log in with the best version the broker has. `will` is the topic that gets `offline`."""
    try:
        client = _log_in(settings, _V311 if settings.protocol == "3.1.1" else _V5, client_id, will)
        if settings.protocol == "auto" and _lacks_v5(client, settings):
            client.close()
            client = _log_in(settings, _V311, client_id, will)
        _await_answer(client, CONNECT_TIMEOUT_S)
    except ssl.SSLCertVerificationError as error:
        raise BrokerError(
            f"the certificate of {settings.broker} is not trusted: {error.verify_message}"
        ) from error
    except ssl.SSLError as error:
        raise BrokerError(f"TLS with {settings.broker} failed: {error}") from error
    except OSError as error:
        raise BrokerError(f"cannot reach {settings.broker}: {error.strerror or error}") from error
    if not client.is_connected():
        refusal = _explain_refusal(client, settings)
        client.close()
        raise BrokerError(f"{settings.broker} {refusal}")
    client.on_log = None
    return client


def _log_in(
    settings: MqttSettings, version: MQTTProtocolVersion, client_id: str, will: str | None
) -> Connection:
    client = _new_client(settings, version, client_id)
    if username := settings.username or settings.broker.username:
        client.username_pw_set(username, _password(settings))
    if will:
        client.will_set(will, "offline", qos=1, retain=True)
    limits = Properties(PacketTypes.CONNECT)
    limits.MaximumPacketSize = MAX_PACKET_BYTES
    _dial(client, settings, limits if version == _V5 else None)
    return client


def _new_client(settings: MqttSettings, version: MQTTProtocolVersion, client_id: str) -> Connection:
    client = Connection(
        CallbackAPIVersion.VERSION2, client_id, protocol=version, reconnect_on_failure=False
    )
    client.connect_timeout = CONNECT_TIMEOUT_S
    client.max_inflight_messages = 0
    client.on_connect = _note_answer
    client.on_log = _note_socket_error
    if settings.broker.tls:
        client.tls_set_context(_tls_context(settings))
    return client


def _dial(client: Connection, settings: MqttSettings, properties: Properties | None) -> None:
    broker = settings.broker
    client.connect(broker.host, broker.port, settings.keepalive_s, properties=properties)
    if isinstance(stream := client.socket(), socket.socket):
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _password(settings: MqttSettings) -> str | None:
    """Files are read at each login, so a new password or certificate needs no restart."""
    if settings.password_file is None:
        typed = settings.password.get_secret_value() if settings.password else ""
        return typed or settings.broker.password or None
    try:
        return settings.password_file.read_text(encoding="utf-8-sig").strip("\r\n")
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise BrokerError(f"cannot read {settings.password_file}: {cause}") from error


def _tls_context(settings: MqttSettings) -> ssl.SSLContext:
    key = "ca_file"
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            key = "cert_file and key_file"
            # Without a password, OpenSSL would ask the terminal about an encrypted key.
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as error:
        raise BrokerError(f"cannot load {key}; expected unencrypted PEM: {error}") from error
    return context


def _note_answer(client: Any, _data: Any, _flags: Any, reason: Any, properties: Any) -> None:
    client.answer = reason
    client.receive_maximum = getattr(properties, "ReceiveMaximum", client.receive_maximum)


def _note_socket_error(client: Any, _data: Any, level: int, text: str) -> None:
    # TLS 1.3 refuses a client certificate after the handshake, and paho only logs that.
    if level == MQTT_LOG_ERR:
        client.socket_error = text.partition(": ")[2]


def _await_answer(client: Connection, timeout: float) -> bool:
    """Returns whether the broker answered or hung up in time."""
    deadline = time.monotonic() + timeout
    while client.answer is None and client.socket():
        if (left := deadline - time.monotonic()) <= 0:
            return False
        client.exchange(left)
    return True


def _lacks_v5(client: Connection, settings: MqttSettings) -> bool:
    if not _await_answer(client, _USUAL_ANSWER_S):
        # Slow, or misreading our login and waiting for more, as amqtt does? A bare one tells.
        client = _new_client(settings, _V5, "")
        _dial(client, settings, None)
        answered = _await_answer(client, CONNECT_TIMEOUT_S)
        client.close()
        if not answered:
            return False
    return client.answer is None or str(client.answer) == _UNSUPPORTED


def _explain_refusal(client: Connection, settings: MqttSettings) -> str:
    answer = str(client.answer)
    if answer in ("Not authorized", "Bad user name or password"):
        return f"refused the login: wrong or missing username or password ({answer})"
    if client.answer is not None:
        return f"refused the connection: {answer}"
    if client.socket():
        return f"did not answer in {CONNECT_TIMEOUT_S:g} s"
    cause = f" ({client.socket_error})" if client.socket_error else ""
    if settings.broker.tls:
        return f"hung up{cause}: is this box's certificate missing, expired or unknown to it?"
    return f"hung up{cause}: is it an MQTT broker, and does it need mqtts://?"
