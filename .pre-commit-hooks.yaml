- id: shutgate-check
  name: shutgate check
  description: Finds errors and misspelt names in the policy, and runs its tests.
  entry: shutgate check
  language: python
  files: (^|/)shutgate\.(yaml|lock)$
  pass_filenames: false
