import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URI;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.util.*;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.*;

/** Stands in for MSK's check of an IAM token: a URL that is signed with AWS Signature Version 4, in base 64. */
public class MskTokenValidator implements AuthenticateCallbackHandler {
    record Token(String value, String principalName, long lifetimeMs, Long startTimeMs, Set<String> scope)
        implements OAuthBearerToken {}

    private Map<String, ?> account;

    public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> jaas) {
        account = jaas.get(0).getOptions();
    }

    public void handle(Callback[] callbacks) {
        if (callbacks[0] instanceof OAuthBearerValidatorCallback callback) {
            long now = System.currentTimeMillis();
            if (isSigned(URI.create(new String(Base64.getUrlDecoder().decode(callback.tokenValue()), UTF_8)))) {
                callback.token(new Token(callback.tokenValue(), option("user"), now + 900_000, now, Set.of()));
            } else {
                callback.error("invalid_token", null, null);
            }
        }
    }

    private boolean isSigned(URI url) {
        var query = new TreeMap<String, String>();
        for (String pair : url.getRawQuery().split("&")) {
            query.put(pair.split("=")[0], pair.split("=")[1]);
        }
        String signature = query.remove("X-Amz-Signature");
        query.remove("User-Agent");
        String time = query.get("X-Amz-Date");
        String scope = time.substring(0, 8) + "/" + option("region") + "/kafka-cluster/aws4_request";
        try {
            byte[] key = ("AWS4" + option("secret")).getBytes(UTF_8);
            for (String part : scope.split("/")) {
                key = hmac(key, part);
            }
            String pairs = String.join("&", query.entrySet().stream().map(Object::toString).toList());
            String request = String.join("\n", "GET", "/", pairs, "host:" + url.getHost(), "", "host", sha256(""));
            byte[] expected = hmac(key, String.join("\n", "AWS4-HMAC-SHA256", time, scope, sha256(request)));
            return query.get("Action").equals("kafka-cluster%3AConnect") && HexFormat.of().formatHex(expected).equals(signature);
        } catch (GeneralSecurityException error) {
            throw new IllegalStateException(error);
        }
    }

    private String option(String name) {
        return (String) account.get(name);
    }

    private static byte[] hmac(byte[] key, String text) throws GeneralSecurityException {
        Mac mac = Mac.getInstance("HmacSHA256");
        mac.init(new SecretKeySpec(key, "HmacSHA256"));
        return mac.doFinal(text.getBytes(UTF_8));
    }

    private static String sha256(String text) throws GeneralSecurityException {
        return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(text.getBytes(UTF_8)));
    }

    public void close() {}
}
