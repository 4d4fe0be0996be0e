"""HTTP/1.1 on httptools' parser, with a bound on everything that a stranger can make the gateway hold."""
