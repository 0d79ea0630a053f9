description: One agent carries out the task. Nobody reviews it, so nothing is delivered.
steps:
  - step: worker
    prompt: |
      Carry out the `task` in this folder, completely.

      Read the code and the project's own guidance before you change anything, and follow its
      conventions. Keep to what the task asks. Where the task leaves a choice open, take the reading
      that its author most likely meant.

      Nobody reviews this work, so check it yourself: run the project's tests and linters, and try
      what you changed the way a user would. Leave no scratch files behind. End by saying what you
      did, what you ran, and anything that you could not finish.
