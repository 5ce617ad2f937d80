# docs/reference/kubernetes.md explains the chart. Where SUNK's `nsscache:` block has a value
# of the same meaning, the name here is the same.

# Build it from deploy/Containerfile; none is published.
image:
  repository: nsscachectl
  tag: "" # The chart's appVersion. It may end in @sha256:...
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Deployment or CronJob; or None, for no sync and only `kube` or `sshCa`.
kind: Deployment
# For a Deployment: the seconds between runs. With a feed, only if the server tells of no changes.
fetchInterval: 60
# For a Deployment: it is not ready while its last run has failed, or is longer ago than this:
# by default 15m, or three intervals if that is more.
maxAge: ""
# For a CronJob.
cronJobSchedule: "* * * * *"

# Only log what would change. A Deployment is then never ready.
dryRun: false

# The Secrets are <prefix>-passwd and so on.
prefix: slurm-nsscache
# Above 0, they are this many of <prefix>-part-<n> instead, and each pod needs the sidecar.
parts: 0

# In place of the Secrets: follow the directory, and serve a signed feed as the Service <prefix>-feed.
# Each pod then needs the sidecar. This is the way for a large cluster.
feed:
  enabled: false
  # A Secret with the key feed.key, from `ssh-keygen -t ed25519 -N '' -f feed.key`.
  signKeySecret: ""
  # The policy that the feed carries: each item's text by its file's name, such as site.toml.
  policy: {}
  # Go on writing the Secrets too, while the pods move over.
  keepSecrets: false
  # The volume for the feed, the ledger and the maps. 2Gi is enough for 100,000 users.
  size: 2Gi
  storageClassName: ""
  existingClaim: ""
  image:
    repository: nginx
    tag: "1.28"
    pullPolicy: IfNotPresent
  # Each takes up to 30,000 pods.
  workers: 2
  resources:
    requests: { cpu: 50m, memory: 64Mi }

# The directory's users in kubectl; docs/reference/kubectl.md explains it. The issuers are in the
# feed's policy.
kube:
  # webhook, proxy, or empty for neither. Its Service is <release>-<mode>.
  mode: ""
  # A Secret with tls.crt and tls.key.
  tlsSecret: ""
  # For the webhook: a ConfigMap with the ca.crt of the API server's client certificate.
  clientCaConfigMap: ""
  # By default, this chart's feed.
  feedUrl: ""
  # A ConfigMap with feed.key.pub. By default <prefix>-trust.
  trustConfigMap: ""
  # Those by which the policy's items select.
  labels: {}
  replicas: 2
  service: { type: ClusterIP, clusterIP: "", annotations: {} }
  resources:
    requests: { cpu: 50m, memory: 128Mi }
    limits: { memory: 512Mi }
  # Enough for 100,000 users, with the volume's memory.
  pullResources:
    requests: { cpu: 50m, memory: 256Mi }
    limits: { memory: 384Mi }

# SSH certificates by single sign-on, as the Service <release>-ssh-ca; docs/reference/ssh-certificates.md explains it.
sshCa:
  enabled: false
  # A Secret with the key `key`, from `ssh-keygen -t ed25519 -N '' -f key`.
  signingKeySecret: ""
  # The url of each [[issuer]] whose users get certificates.
  issuers: []
  validFor: 8h
  # The rest is as for `kube`.
  tlsSecret: ""
  feedUrl: ""
  trustConfigMap: ""
  labels: {}
  replicas: 2
  service: { type: ClusterIP, clusterIP: "", annotations: {} }
  resources:
    requests: { cpu: 50m, memory: 128Mi }
    limits: { memory: 512Mi }
  pullResources:
    requests: { cpu: 50m, memory: 256Mi }
    limits: { memory: 384Mi }

# A pod that runs `nsscachectl slurm --follow`; docs/reference/slurm.md explains it. It also follows the
# [[slurm_account]] of the feed's policy.
slurmUserProvisioning:
  enabled: false
  # The members of these groups get this account. With none, only the feed's policy counts.
  groups: [slurm-users]
  defaultSlurmAccount: cw-sup
  # Take over the associations that this account has already, such as SUNK's.
  adopt: false
  # Your Slurm image, with our layer.
  image:
    repository: ""
    tag: ""
    pullPolicy: IfNotPresent
  # What sacctmgr needs to reach Slurm as root: slurm.conf, and a container with munged or sackd.
  volumes: []
  volumeMounts: []
  sidecars: []
  # For the record of what it has to put back. Without one, the chart makes a claim of 100Mi.
  existingClaim: ""

# A Secret with the key nsscache-ldap-password, nsscache-scim-auth-token or nsscache-client-secret.
existingSecret: ""
# Without one, the chart makes it of these.
credentials:
  ldapPassword: ""
  scimAuthToken: ""
  # For Entra ID, or for SCIM with scim_token_url.
  clientSecret: ""

# For the sync's cloud role with `source: s3` or `gcs`, such as eks.amazonaws.com/role-arn.
serviceAccountAnnotations: {}

# nsscache.conf, by section: default, each map's, and suffix. Lists are joined with commas, and
# empty values are left out. The chart chooses the folders, the lock and the files' ending.
nsscacheConfig:
  default:
    source: ldap
    maps: [passwd, group, shadow, sshkey]

# Groups that the pods give sudo to. They are synced even with a name such as wheel or a low gid.
sudoGroups: []

# Enough for 100,000 users.
resources:
  requests: { cpu: 50m, memory: 128Mi }
  limits: { memory: 1Gi }
tolerations: []
affinity: {}
nodeSelector: {}
priorityClassName: ""
podAnnotations: {}

# For a private CA's certificate, say.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# For evaluation only: it has no TLS, anyone may read it, and a restart loses all but `ldif`.
# It is the default of ldap_uri and ldap_base.
openldap:
  enabled: false
  image:
    repository: nsscache-openldap
    tag: ""
    pullPolicy: IfNotPresent
  # The key of the example user, jdoe.
  sshPublicKey: ""
  # Entries below dc=example,dc=local, in place of jdoe and her group.
  ldif: ""
