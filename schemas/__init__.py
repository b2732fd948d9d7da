"""What crosses a boundary: settings, ticks, records, topic names and the library file."""
