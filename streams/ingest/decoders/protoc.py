"""Compiles .proto files with protoc, and finds a message's type in the result."""

import subprocess
import sys
from base64 import b64decode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import google.type.date_pb2
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from ....schemas.errors import TercetError, list_names

_TIMEOUT_S = 60
_ROOT_FILE = "tercet-schema.proto"
_PROTOC = (sys.executable, "-P", "-m", "grpc_tools.protoc")

# A registry lists no reference for the files of Google's and Confluent's that it has built in.
_GOOGLE_FOLDERS = {
    "google/protobuf": Path(str(files("grpc_tools")), "_proto/google/protobuf"),
    "google/type": Path(google.type.date_pb2.__file__).parent,
}
_CONFLUENT_FILES = {
    "confluent/meta.proto": """
        syntax = "proto3";
        package confluent;
        import "google/protobuf/descriptor.proto";
        message Meta {
          string doc = 1; map<string, string> params = 2; repeated string tags = 3; repeated Rule rules = 4;
        }
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }
    """,
    "confluent/type/decimal.proto": """
        syntax = "proto3";
        package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }
    """,
    "confluent/types/decimal.proto": 'syntax = "proto3"; import public "confluent/type/decimal.proto";',
    "confluent/type/variant.proto": """
        syntax = "proto3";
        package confluent.type;
        message Variant { bytes metadata = 1; bytes value = 2; }
    """,
}


class ProtoFile:
    """A compiled file, with all that it imports. It is the last of the set."""

    def __init__(self, descriptors: bytes) -> None:
        self._pool = DescriptorPool()
        try:
            protos = FileDescriptorSet.FromString(descriptors).file
            for proto in protos:
                self._pool.Add(proto)
            self._proto = protos[-1]
        except (DecodeError, TypeError, IndexError) as error:
            raise TercetError(f"it is not a set of descriptors with their imports ({error!s:.200})") from None

    def type_at(self, indexes: Sequence[int]) -> Descriptor:
        """Returns the type at these positions among the file's types, and then among each one's. Raises ValueError."""
        names = [self._proto.package] if self._proto.package else []
        choices = self._proto.message_type
        for index in indexes:
            if not 0 <= index < len(choices):
                raise ValueError("its schema has no such message type")
            names.append(choices[index].name)
            choices = choices[index].nested_type
        return self._pool.FindMessageTypeByName(".".join(names))

    def type_named(self, name: str) -> Descriptor:
        """Returns the type of this name, with or without the file's package. Raises TercetError."""
        for full_name in (f"{self._proto.package}.{name}", name):
            with suppress(KeyError):
                return self._pool.FindMessageTypeByName(full_name)
        raise TercetError(f"--message-type {name} is not among the schema's types: {self.list_types()}")

    def main_type(self) -> Descriptor | None:
        """Returns the file's one type that no other of its types holds, if there is just one."""
        types = [self.type_at([index]) for index in range(len(self._proto.message_type))]
        held = {
            field.message_type.full_name
            for outer in types
            for holder in (outer, *outer.nested_types)
            for field in holder.fields
            if field.message_type not in (None, outer)
        }
        outermost = [each for each in types if each.full_name not in held]
        return outermost[0] if len(outermost) == 1 else None

    def list_types(self) -> str:
        return list_names([each.name for each in self._proto.message_type])


def compile_file(path: Path) -> ProtoFile:
    """Compiles a .proto file. Its imports are looked for in its folder, and then in each folder above."""
    path = path.resolve()
    with TemporaryDirectory() as folder:
        return _compile(Path(folder), path.name, [f"--proto_path={parent}" for parent in path.parents])


def compile_registered(text: str, imports: Mapping[str, str]) -> ProtoFile:
    """Compiles a registry's schema and its imports by name. Each is source, or a descriptor in Base64."""
    descriptors = FileDescriptorSet()
    with TemporaryDirectory() as folder:
        sources = Path(folder, "sources")
        sources.mkdir()
        for name, content in {**imports, _ROOT_FILE: text}.items():
            if name.startswith("google/protobuf/"):
                continue
            if proto := _as_descriptor(content):
                proto.name = name
                descriptors.file.append(proto)
            else:
                _write_source(sources, name, content)
        Path(folder, "given").write_bytes(descriptors.SerializeToString())
        return _compile(Path(folder), _ROOT_FILE, ["--proto_path=sources", "--descriptor_set_in=given"])


def _as_descriptor(content: str) -> FileDescriptorProto | None:
    try:
        return FileDescriptorProto.FromString(b64decode(content, validate=True))
    except (ValueError, DecodeError):
        return None


def _write_source(folder: Path, name: str, content: str) -> None:
    relative = PurePosixPath(name)
    try:
        if relative.is_absolute() or ".." in relative.parts:
            raise ValueError
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        (folder / relative).write_text(content, encoding="utf-8")
    except (OSError, ValueError):
        raise TercetError(f"it imports {name!r:.100}, which is not a relative path") from None


def _compile(folder: Path, name: str, inputs: list[str]) -> ProtoFile:
    """Runs protoc in a process of its own, as it prints its errors, and may abort."""
    for builtin, content in _CONFLUENT_FILES.items():
        _write_source(folder / "builtin", builtin, content)
    builtins = ["--proto_path=builtin", *(f"--proto_path={prefix}={path}" for prefix, path in _GOOGLE_FOLDERS.items())]
    command = [*_PROTOC, *inputs, *builtins, "--include_imports", "--descriptor_set_out=out", name]
    try:
        result = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL, timeout=_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise TercetError(f"protoc did not compile it in {_TIMEOUT_S} s") from None
    if result.returncode:
        errors = [line for line in result.stderr.decode(errors="replace").splitlines() if "warning" not in line]
        raise TercetError(f"it is not valid Protobuf ({next(iter(errors), 'protoc failed').rstrip('.'):.300})")
    return ProtoFile((folder / "out").read_bytes())
