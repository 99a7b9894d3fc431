"""Texts of several lengths for the programs that read English."""

SENTENCES = [
    "The soup was cold.",
    "What a wonderful morning for a walk along the river.",
    "Nobody in the audience laughed, and half of them had left before the second act began.",
    "This little camera takes sharp pictures even in the dark.",
    "The train was late again.",
    "I would gladly read the whole book a second time, if only for its last three chapters.",
    "Their bread is the best in town.",
    "The instructions were missing, and two of the four screws did not fit.",
]
