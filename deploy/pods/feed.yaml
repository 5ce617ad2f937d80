# The volume `nsscache`, filled from the chart's feed by an init container and a sidecar. A patch for
# any pod template; add login.yaml, worker.yaml or controller.yaml to mount it.
#
# The sidecar needs Kubernetes 1.29. Before that, move it to `containers`, without restartPolicy.
spec:
  template:
    spec:
      initContainers:
        # The pod starts only once it has a whole generation.
        - name: nsscache-first
          image: &image nsscachectl:0.3.0
          command: [nsscachectl, pull, "http://slurm-nsscache-feed/feed", --trust=/run/nsscache-trust/feed.key.pub]
          # Other users trust only root's files. It needs none of root's capabilities.
          securityContext: &security
            runAsUser: 0
            runAsGroup: 0
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          # Enough for 100,000 users, with the volume's memory. Were the requests lower than the
          # limits, a Guaranteed worker would turn Burstable and lose its exclusive CPUs.
          resources: &resources
            requests: { cpu: 100m, memory: 384Mi }
            limits: { cpu: 100m, memory: 384Mi }
          volumeMounts: &mounts
            - { name: nsscache-trust, mountPath: /run/nsscache-trust, readOnly: true }
            - { name: nsscache, mountPath: /etc/nsscache }
        - name: nsscache
          restartPolicy: Always
          image: *image
          command: [nsscachectl, pull, "http://slurm-nsscache-feed/feed", --trust=/run/nsscache-trust/feed.key.pub, --every=2s]
          securityContext: *security
          resources: *resources
          volumeMounts: *mounts
      volumes:
        - name: nsscache
          emptyDir: { medium: Memory }
          projected: null # Removes that of secrets.yaml.
        - name: nsscache-trust
          projected:
            defaultMode: 292 # 0444
            sources:
              - configMap: { name: slurm-nsscache-trust }
