apiVersion: v1
kind: Pod
metadata:
  name: kube-apiserver
  namespace: kube-system
spec:
  containers:
  - name: kube-apiserver
    command:
    - kube-apiserver
    - --secure-port=6443
    - --authentication-config=/etc/kubernetes/nsscache/authentication.json
    volumeMounts:
    - mountPath: /etc/kubernetes/nsscache
      name: nsscache
      readOnly: true
  volumes:
  - hostPath:
      path: /etc/kubernetes/nsscache
      type: Directory
    name: nsscache
