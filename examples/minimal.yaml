# Needs nothing but nodeboot:
#   nodeboot run --root /tmp/trial --cloud none --config examples/minimal.yaml
apiVersion: nodeboot/v1
actions:
  preinstall:
    - name: greet
      run: echo "hello from $NODEBOOT_NODE_NAME"
  postinstall:
    - name: kernel
      run: uname -sr
      every: boot
