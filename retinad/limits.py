"""The largest input that retinad takes. Each limit lies above real use; docs/reliability.md lists them."""

MIB = 2**20

HEADER_BYTES = MIB
HEADER_DEPTH = 100
FRAME_BYTES = 256 * MIB
FRAME_SIDE = 65_536
CHANNELS = 64
MESSAGE_BYTES = 512 * MIB
MESSAGE_FRAMES = 20_000
SCAN_FRAMES = 10_000_000
WHOLE_SCAN_FRAMES = 100  # for a processor that holds them all in memory
OPEN_SCANS = 1_000
FILE_BYTES = 256 * 1024 * MIB
WHOLE_READ_BYTES = 2048 * MIB  # for the parts of a file that its library cannot decode frame by frame
