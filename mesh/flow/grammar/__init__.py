"""The shapes from which `activity_types` and `document` build the flow language's grammar."""
