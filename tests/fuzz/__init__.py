"""The fuzzer of the parsers and decoders, and what it has found."""
