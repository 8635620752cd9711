# One module at the root: a .proto file stands beside the Go code made from it.
version: v2
modules:
  - path: .
lint:
  use: [BASIC]
  except: [PACKAGE_DIRECTORY_MATCH]
breaking:
  use: [WIRE_JSON]
