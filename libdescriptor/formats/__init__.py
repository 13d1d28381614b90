"""Readers and writers, a file for each format: text in, plain records out."""
