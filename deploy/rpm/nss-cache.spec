# In the checkout:  rpmbuild -bb --build-in-place deploy/rpm/nss-cache.spec
#
#   --without krb    leaves out nsscache-krb and nsscache-password, and so needs no Slurm headers.
#   --with prebuilt  packs what is in $CARGO_TARGET_DIR/release, for `make dist`. The macro
#                    `programs` then names a folder of programs that run on this machine.
%bcond_with prebuilt
%if %{with prebuilt}
%bcond_with krb
# What RHEL 8 unpacks.
%global _binary_payload w6.xzdio
%else
%bcond_without krb
%endif

# Cargo has stripped the programs.
%global debug_package %{nil}
%global __strip /bin/true
%global _build_id_links none

# Spelt out, because Debian's rpm has other values or none.
%global libdir /usr/lib64
%global units /usr/lib/systemd/system
%global ctl_units nsscache-[!ks]* nsscache-s[!s]*
%global has_systemd [ -d /run/systemd/system ]

Name:           nss-cache
Version:        0.3.0
Release:        1%{?dist}
Summary:        Logins from the cache files of a user directory
License:        (MIT OR Apache-2.0) AND BSD-3-Clause AND BSL-1.0 AND ISC AND Unicode-3.0 AND Zlib
Source0:        %{name}-%{version}.tar.gz
# And Rust, which may come from rustup.
BuildRequires:  clang-devel gcc help2man krb5-devel make pkgconfig
%if %{with krb}
BuildRequires:  slurm-devel
%endif

%description
An NSS module, a key command for sshd, and the tools that fill their files.

%package -n libnss-cache-rs
Summary:        NSS module for the cache files of a user directory
Conflicts:      libnss-cache
%description -n libnss-cache-rs
Answers passwd, group, shadow, gshadow and netgroup lookups from the files that
nsscachectl or nsscache writes.

%package -n nsscache-authkeys
Summary:        sshd key command for the cache files of a user directory
%description -n nsscache-authkeys
Prints exactly one user's SSH keys, before a deadline.

%package -n nsscachectl
Summary:        Operator's tool for logins from cached directory files
Requires:       libnss-cache-rs%{?_isa} = %{version}-%{release}
Requires:       nsscache-authkeys = %{version}-%{release}
%description -n nsscachectl
Syncs and delivers the files, enables logins from them, and says why one fails.
Installing it changes no login setting.

%package -n nsscache-kube
Summary:        Kubernetes authentication from cached directory files
%description -n nsscache-kube
A token webhook and an impersonating proxy. Installing it starts nothing.

%package -n kubectl-nsscache
Summary:        kubectl plugin that logs in to an OpenID Connect issuer
%description -n kubectl-nsscache
The user's side of nsscache-kube.

%package -n nsscache-ssh-ca
Summary:        SSH certificates by single sign-on from cached directory files
%description -n nsscache-ssh-ca
Certifies a user's SSH key for some hours. Installing it starts nothing.

%package -n nsscache-ssh
Summary:        Login to an OpenID Connect issuer for ssh
%description -n nsscache-ssh
The user's side of nsscache-ssh-ca.

%if %{with krb}
%package -n nsscache-krb
Summary:        Kerberos tickets and AFS tokens that follow a Slurm job
%description -n nsscache-krb
The keeper, and a plugin for the release of Slurm that it was built for.

%package -n nsscache-password
Summary:        Password check for the users of cached directory files
%description -n nsscache-password
A program for pam_exec that checks a password by Kerberos or by an LDAP bind.
%endif

%prep
%setup -q

%build
%if %{without prebuilt}
cargo build --release --locked --all-features
%endif
%if %{with krb}
cargo build --release --locked -p nsscache-krb -p nsscache-spank -p nsscache-password
%endif

%install
make -s install %{?with_krb:install-krb} DESTDIR=%{buildroot} PREFIX=/usr LIBDIR=%{libdir}
scripts/install-extras %{buildroot}/usr %{?programs}%{!?programs:%{buildroot}/usr/bin}
# rpm finds what a library requires only if it is executable.
find %{buildroot}%{libdir} -type f -exec chmod 755 {} +

%post -n libnss-cache-rs -p /sbin/ldconfig
%postun -n libnss-cache-rs -p /sbin/ldconfig

%preun -n nsscache-authkeys
# What `nsscachectl enable` wrote is gone by now. A line that is left is the site's own.
if [ "$1" = 0 ] &&
    grep -siHE '^\s*AuthorizedKeysCommand[[:space:]="]+(/usr)?/bin/nsscache-authkeys' \
        /etc/ssh/sshd_config /etc/ssh/sshd_config.d/*.conf | grep . >&2
then
    echo "sshd still runs nsscache-authkeys. Remove the line above and reload sshd first." >&2
    exit 1
fi

%post -n nsscachectl
if selinuxenabled 2>/dev/null; then
    semodule -i /usr/share/selinux/packages/nsscache.cil && restorecon -Ri /var/cache/nsscache || :
fi
# The other units stay off: a site that has nsscache.conf may be running nsscache.
if [ "$1" = 1 ]; then
    systemctl --quiet enable nsscache-watch.service || :
    if %{has_systemd}; then systemctl start nsscache-watch.service || :; fi
else
    # If it fails, the next sync, pull or change of a map tries again.
    nsscachectl after-upgrade || :
fi

%preun -n nsscachectl
# It requires the key command and so is erased before it.
if [ "$1" = 0 ]; then
    # If only a reload failed, the record is gone and the files are right.
    nsscachectl disable || [ ! -e /var/lib/nsscache/enabled.json ] || exit 1
    cd %{units}
    systemctl --quiet disable %{ctl_units} || :
    if %{has_systemd}; then systemctl stop %{ctl_units} || :; fi
fi

%postun -n nsscachectl
if [ "$1" = 0 ]; then
    # Each index holds a copy of its map. The maps themselves are the site's, and stay.
    rm -f /etc/*.cache.idx /etc/nsscache/*.cache.idx /var/cache/nsscache/*.cache.idx || :
    rm -f /etc/.nsscache-reserve /etc/nsscache/.nsscache-reserve || :
    rm -f /etc/.nsscache-shutout-1 /etc/nsscache/.nsscache-shutout-1 /etc/nsscache/.nsscache-sessions-* || :
    # One with lines says what the maps may go on sharing with this machine.
    find /etc/nsscache/.nsscache-shared-1 -empty -delete 2>/dev/null || :
    rmdir /var/cache/nsscache /etc/nsscache 2>/dev/null || :
    if selinuxenabled 2>/dev/null; then semodule -r nsscache || :; fi
elif %{has_systemd}; then
    cd %{units}
    systemctl daemon-reload && systemctl try-restart %{ctl_units} || :
fi

%preun -n nsscache-kube
if [ "$1" = 0 ] && %{has_systemd}; then systemctl disable --now nsscache-kube.service || :; fi

%postun -n nsscache-kube
if [ "$1" != 0 ] && %{has_systemd}; then
    systemctl daemon-reload && systemctl try-restart nsscache-kube.service || :
fi

%preun -n nsscache-ssh-ca
if [ "$1" = 0 ] && %{has_systemd}; then systemctl disable --now nsscache-ssh-ca.service || :; fi

%postun -n nsscache-ssh-ca
if [ "$1" != 0 ] && %{has_systemd}; then
    systemctl daemon-reload && systemctl try-restart nsscache-ssh-ca.service || :
fi

%if %{with krb}
%preun -n nsscache-krb
[ "$1" = 0 ] || exit 0
# Without a required plugin, no job can be submitted and slurmd does not start.
if grep -srHE '^\s*required\s+\S*/libnsscache_spank\.so' /etc/slurm/plugstack.conf* | grep . >&2; then
    echo "Slurm still requires the plugin. Remove the line above first." >&2
    exit 1
fi
if %{has_systemd}; then systemctl disable --now nsscache-krb-keeper.service || :; fi

%postun -n nsscache-krb
if [ "$1" != 0 ] && %{has_systemd}; then
    systemctl daemon-reload && systemctl try-restart nsscache-krb-keeper.service || :
fi

%files -n nsscache-krb
/usr/bin/nsscache-krb
%{libdir}/nsscache
%{units}/nsscache-krb-keeper.service
/usr/share/man/man1/nsscache-krb.1*

%preun -n nsscache-password
if [ "$1" = 0 ] && %{has_systemd}; then systemctl disable --now nsscache-password.socket || :; fi

%files -n nsscache-password
/usr/bin/nsscache-password
%{units}/nsscache-password*
/usr/share/man/man1/nsscache-password.1*
%endif

%files -n libnss-cache-rs
%{libdir}/libnss_cache.so.2
/usr/share/man/man8/libnss_cache.8*

%files -n nsscache-authkeys
/usr/bin/nsscache-authkeys
/usr/share/bash-completion/completions/nsscache-authkeys
/usr/share/man/man1/nsscache-authkeys.1*

%files -n nsscachectl
/usr/bin/nsscachectl
%{units}/nsscache-[!kps]*
%{units}/nsscache-s[!s]*
%{units}/nsscache-pull.service
/usr/share/bash-completion/completions/nsscachectl
/usr/share/fish/vendor_completions.d/nsscachectl.fish
/usr/share/man/man1/nsscachectl*
/usr/share/selinux/packages/nsscache.cil
/usr/share/zsh/site-functions/_nsscachectl
%doc /usr/share/doc/nsscachectl

%files -n nsscache-kube
/usr/bin/nsscache-kube
%{units}/nsscache-kube.service
/usr/share/man/man1/nsscache-kube*

%files -n kubectl-nsscache
/usr/bin/kubectl-nsscache
/usr/share/man/man1/kubectl-nsscache*

%files -n nsscache-ssh-ca
/usr/bin/nsscache-ssh-ca
%{units}/nsscache-ssh-ca.service
/usr/share/man/man1/nsscache-ssh-ca*

%files -n nsscache-ssh
/usr/bin/nsscache-ssh
/usr/share/man/man1/nsscache-ssh.1*
/usr/share/man/man1/nsscache-ssh-[!c]*
