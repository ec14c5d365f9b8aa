"""Model, layouts, comparison, patterns and provenance: functions of a capture, with no debugger."""
