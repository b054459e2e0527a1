"""A device plugin that offers the kubelet two pretend GPUs, and grants them as NVIDIA's does."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc

DEVICES = ["GPU-0", "GPU-1"]
SOCKETS = "unix:///var/lib/kubelet/device-plugins"


# Every protobuf field used here is a short string or message: a tag byte, a length byte, the content.
def field(number: int, content: bytes) -> bytes:
    if len(content) > 127:
        raise ValueError(f"{content!r} is too long for one length byte")
    return bytes([number << 3 | 2, len(content)]) + content


def strings(*values: str) -> bytes:
    return b"".join(field(number, value.encode()) for number, value in enumerate(values, start=1))


def repeated(message: bytes) -> Iterator[bytes]:
    while message:
        end = 2 + message[1]
        yield message[2:end]
        message = message[end:]


def list_and_watch(request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
    closed = threading.Event()
    context.add_callback(closed.set)
    yield b"".join(field(1, strings(device, "Healthy")) for device in DEVICES)
    closed.wait()  # the kubelet takes the end of this stream for the loss of every device


def allocate(request: bytes, context: grpc.ServicerContext) -> bytes:
    granted = (b",".join(repeated(container)).decode() for container in repeated(request))
    return b"".join(field(1, field(1, strings("NVIDIA_VISIBLE_DEVICES", devices))) for devices in granted)


def serve() -> None:
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda request, context: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    service = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server = grpc.server(ThreadPoolExecutor(4), handlers=[service])
    server.add_insecure_port(f"{SOCKETS}/gpus.sock")
    server.start()
    # By default the authority is the socket's path, which the kubelet refuses.
    with grpc.insecure_channel(
        f"{SOCKETS}/kubelet.sock", [("grpc.default_authority", "localhost")]
    ) as kubelet:
        register = kubelet.unary_unary("/v1beta1.Registration/Register")
        register(strings("v1beta1", "gpus.sock", "nvidia.com/gpu"), wait_for_ready=True)
    server.wait_for_termination()


if __name__ == "__main__":
    serve()
