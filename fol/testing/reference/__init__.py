"""The meaning of a knowledge base, by loops over its instances. It shares no kernel with the compiler."""
