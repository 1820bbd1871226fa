"""Frames over ZeroMQ: the wire format, the sender, the sockets and their keys."""
