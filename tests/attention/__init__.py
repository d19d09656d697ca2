"""Tests of attention and the KV types."""
