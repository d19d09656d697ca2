"""Measures ngx_moe, and a llama-server beside it, over HTTP on loopback."""
