"""These passes bring rewards together by something other than an episode's id: by their event, and by their key."""
