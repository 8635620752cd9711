package keygen

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rlnode/rlnode/internal/frontend/pemfile"
)

const (
	day           = 24 * time.Hour
	authorityLife = 3650 * day
	// certificateLife is under 825 days, past which Apple's systems refuse a server's certificate.
	certificateLife = 730 * day
	// renewWithin is longer than the alert's notice, so running keygen always ends the alert.
	renewWithin = 90 * day
	// backdating allows for callers whose clocks are behind.
	backdating = day
)

// authority signs the certificates of one folder. Its key is read only to
// sign, so the copies of a folder on the nodes' machines can do without it.
type authority struct {
	dir  string
	cert *x509.Certificate
}

func openAuthority(dir string) (authority, error) {
	certFile, keyFile := pairIn(dir, authorityName)
	if _, err := os.Stat(certFile); errors.Is(err, fs.ErrNotExist) {
		key, err := openKey(keyFile)
		if err != nil {
			return authority{}, err
		}
		// The random part tells the authorities of two clusters apart in a caller's list.
		self := validFor("rlnode authority "+rand.Text()[:8], authorityLife)
		self.IsCA, self.MaxPathLenZero, self.KeyUsage = true, true, x509.KeyUsageCertSign
		if err := sign(certFile, self, key.Public(), self, key); err != nil {
			return authority{}, err
		}
	}
	certs, err := pemfile.Certificates(certFile)
	if err != nil {
		return authority{}, err
	}
	return authority{dir, certs[0]}, nil
}

// certify gives s a certificate, unless it has a good one. A renewal keeps the
// key, so only one file changes and a node never sees half of a pair.
func (a authority) certify(s subject) (note string, err error) {
	certFile, _ := pairIn(a.dir, s.name)
	certs, err := pemfile.Certificates(certFile)
	if errors.Is(err, fs.ErrNotExist) {
		return "", a.issue(s)
	} else if err != nil {
		return "", err
	}
	old := certs[0]
	if old.CheckSignatureFrom(a.cert) != nil {
		return certFile + " is from another authority, and is left as it is; remove it to get a new one", nil
	}
	had := hostsOf(old)
	lacksHost := slices.ContainsFunc(s.hosts, func(host string) bool { return !slices.Contains(had, host) })
	if !lacksHost && time.Until(old.NotAfter) > renewWithin {
		return "", nil
	}
	s.hosts = append(had, s.hosts...)
	if err := a.issue(s); err != nil && lacksHost {
		return "", err
	} else if err != nil { // A node may still start with the old one.
		return fmt.Sprintf("%s ends on %s: %v", certFile, old.NotAfter.Format(time.DateOnly), err), nil
	}
	return "renewed " + certFile, nil
}

// dueBesides names the folder's other client certificates that are near their end.
// It renews none, since that of a caller who has left should run out.
func (a authority) dueBesides(wanted []subject) (notes []string, _ error) {
	files, err := os.ReadDir(a.dir)
	for _, file := range files {
		name, isPEM := strings.CutSuffix(file.Name(), ".pem")
		if !isPEM || slices.ContainsFunc(wanted, func(s subject) bool { return s.name == name }) {
			continue
		}
		certFile, _ := pairIn(a.dir, name)
		certs, err := pemfile.Certificates(certFile)
		if err != nil { // It is a key, or some other program's file.
			continue
		}
		if c := certs[0]; slices.Contains(c.ExtKeyUsage, x509.ExtKeyUsageClientAuth) && c.CheckSignatureFrom(a.cert) == nil && time.Until(c.NotAfter) <= renewWithin {
			notes = append(notes, fmt.Sprintf("%s ends on %s: renew it with --clients %s, or remove it if nobody uses it", certFile, c.NotAfter.Format(time.DateOnly), name))
		}
	}
	return notes, err
}

func (a authority) issue(s subject) error {
	certFile, keyFile := pairIn(a.dir, s.name)
	caFile, caKeyFile := pairIn(a.dir, authorityName)
	if time.Until(a.cert.NotAfter) <= renewWithin {
		return fmt.Errorf("the authority %s ends on %s: make a new one, in another folder", caFile, a.cert.NotAfter.Format(time.DateOnly))
	}
	signer, err := pemfile.KeyPair(caFile, caKeyFile)
	if err != nil {
		return fmt.Errorf("signing %s needs the authority's key: %w", certFile, err)
	}
	key, err := openKey(keyFile)
	if err != nil {
		return err
	}
	// A certificate never outlasts its authority, so its own end is the one to watch.
	c := validFor(s.name, min(certificateLife, time.Until(a.cert.NotAfter)))
	c.KeyUsage, c.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{s.usage}
	for _, host := range slices.Compact(slices.Sorted(slices.Values(s.hosts))) {
		if ip := net.ParseIP(host); ip != nil {
			c.IPAddresses = append(c.IPAddresses, ip)
		} else {
			c.DNSNames = append(c.DNSNames, host)
		}
	}
	return sign(certFile, c, key.Public(), a.cert, signer.PrivateKey)
}

func validFor(name string, life time.Duration) *x509.Certificate {
	now := time.Now()
	return &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotBefore: now.Add(-backdating), NotAfter: now.Add(life), BasicConstraintsValid: true}
}

func sign(path string, c *x509.Certificate, key crypto.PublicKey, parent *x509.Certificate, parentKey crypto.PrivateKey) error {
	der, err := x509.CreateCertificate(rand.Reader, c, parent, key, parentKey)
	if err != nil {
		return fmt.Errorf("sign %s: %w", path, err)
	}
	return replace(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), public)
}

// openKey reads the private key at path, or makes one there.
func openKey(path string) (crypto.Signer, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return createKey(path)
	} else if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(text); block != nil {
		key, _ := x509.ParsePKCS8PrivateKey(block.Bytes) // The error below covers this one.
		if signer, ok := key.(crypto.Signer); ok {
			return signer, nil
		}
	}
	return nil, fmt.Errorf("%s holds no PKCS #8 private key; remove it to get a new one", path)
}

// createKey uses P-256, which every browser and proxy accepts.
func createKey(path string) (crypto.Signer, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return key, create(path, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), private)
}
