"""SmoothQuant, AWQ and cross-layer equalisation move a factor for each channel from a layer into the next.

`producers` finds the layers whose output has such a factor, `channels` follows it to the layers that read
it, `votes` decides whether those undo it, and `correction` takes it out of the candidate's side.
"""
