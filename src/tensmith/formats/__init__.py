"""The file formats that the compiler writes and the runtime reads."""
