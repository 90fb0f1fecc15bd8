"""Shrinks a module for as long as it stays interesting. For reduce and hunt."""
