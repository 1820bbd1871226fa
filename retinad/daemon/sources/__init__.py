"""Where frames come from: ZeroMQ sockets and watched folders."""
