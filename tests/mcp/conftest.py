from tests.rigs.bytecode import shared_bytecode  # noqa: F401
