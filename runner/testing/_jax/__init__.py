"""All that the fixture needs of JAX. Only this package imports it, and never before it must."""
