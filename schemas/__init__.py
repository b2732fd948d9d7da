"""Everything that crosses a boundary: settings, ticks, records, topics and the library file."""
